//! The README and the pages under `docs`, as tests read them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::workspace;

/// One Markdown file.
#[derive(Default)]
pub struct Page {
    /// Where it is, from the root of the workspace.
    pub path: PathBuf,
    /// What a link can name after `#`.
    pub anchors: Vec<String>,
    /// Where its links and pictures lead.
    pub links: Vec<String>,
    /// Its blocks of code.
    pub blocks: Vec<Block>,
    /// The code within its sentences and tables.
    pub spans: Vec<String>,
}

/// A block of code.
pub struct Block {
    /// The anchor of the heading that it is under.
    pub section: String,
    /// What follows the opening fence, such as `rust,no_run`.
    pub language: String,
    /// Its lines.
    pub text: String,
}

/// Every page, so that a new one is checked without being listed.
pub fn pages() -> Vec<Page> {
    let mut paths = Vec::new();
    for folder in ["", "docs"].map(Path::new) {
        let entries = fs::read_dir(workspace().join(folder)).expect("the manual is there");
        paths.extend(entries.flatten().map(|entry| folder.join(entry.file_name())));
    }
    paths.retain(|path| path.extension().is_some_and(|it| it == "md"));
    paths.sort();
    paths.into_iter().map(Page::read).collect()
}

impl Page {
    /// Reads the page at this path from the root of the workspace.
    #[track_caller]
    pub fn read(path: impl Into<PathBuf>) -> Self {
        let mut page = Self { path: path.into(), ..Self::default() };
        let source = fs::read_to_string(workspace().join(&page.path)).expect("the page is there");
        // What the current heading or block has said so far.
        let mut text = String::new();
        let mut language = String::new();
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(CodeBlockKind::Indented)) => {
                    text.clear()
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    (text, language) = (String::new(), info.into_string())
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string())
                }
                Event::Text(more) => text += &more,
                Event::Code(span) => {
                    text += &span;
                    page.spans.push(span.into_string());
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    section: page.anchors.last().cloned().unwrap_or_default(),
                    language: std::mem::take(&mut language),
                    text: std::mem::take(&mut text),
                }),
                _ => {}
            }
        }
        page
    }

    /// The first block under the heading with this anchor.
    #[track_caller]
    pub fn sample(&self, section: &str) -> String {
        let block = self.blocks.iter().find(|block| block.section == section);
        block
            .unwrap_or_else(|| panic!("{:?} has no block under #{section}", self.path))
            .text
            .clone()
    }
}

/// What GitHub makes of a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}
