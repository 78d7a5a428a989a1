//! Joins this crate's source into one text, so that no file can be left out of `SOURCE`.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    let mut source = String::new();
    let files = walkdir::WalkDir::new("src").sort_by_file_name().into_iter();
    for entry in files.filter_entry(|entry| entry.file_name() != "tests") {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            source += &fs::read_to_string(path)?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("source.txt"), source)?)
}
