//! The pages' blocks and links.

use std::fs;

use jinni_testbed::{
    manual::{Block, Page, pages},
    workspace,
};

use super::assert_none;

/// Any other could hide Rust from rustdoc, or a command from the parser's test.
const LANGUAGES: [&str; 8] =
    ["rust", "rust,no_run", "sh", "console", "text", "toml", "python", "mermaid"];

#[test]
fn every_block_names_its_language_and_all_the_rust_is_compiled() {
    let mut faults = Vec::new();
    let doctests = fs::read_to_string(workspace().join("examples/manual.rs")).unwrap();
    for page in pages() {
        let path = page.path.display();
        let is_doctest = doctests.contains(&format!("\n#[doc = include_str!(\"../{path}\")]"));
        for Block { section, language, .. } in &page.blocks {
            if !LANGUAGES.contains(&language.as_str()) {
                faults.push(format!("{path}#{section}: {language:?} is none of {LANGUAGES:?}"));
            } else if language.starts_with("rust") && !is_doctest {
                faults.push(format!("{path}#{section}: add the page to examples/manual.rs"));
            }
        }
    }
    assert_none(&faults);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut faults = Vec::new();
    for page in pages() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = match file {
                "" => page.path.clone(),
                _ => page.path.with_file_name(file),
            };
            let leads = workspace().join(&path).exists()
                && (anchor.is_empty() || Page::read(path).anchors.iter().any(|it| it == anchor));
            faults.extend((!leads).then(|| format!("{}: {link}", page.path.display())));
        }
    }
    assert_none(&faults);
}

#[test]
fn the_readme_lists_every_page_and_the_protocol_every_proto_file() {
    let mut faults = Vec::new();
    for (index, prefix, folder, extension) in
        [("README.md", "", "docs", ".md"), ("docs/protocol.md", "../", "proto/jinni/v1", ".proto")]
    {
        let links = Page::read(index).links;
        for entry in fs::read_dir(workspace().join(folder)).unwrap() {
            let link = format!("{prefix}{folder}/{}", entry.unwrap().file_name().display());
            if link.ends_with(extension) && !links.contains(&link) {
                faults.push(format!("{index} has no link to {link}"));
            }
        }
    }
    assert_none(&faults);
}
