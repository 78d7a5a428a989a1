//! Names a workload's source, so that two builds can tell that they have the same tasks.

use std::{fs, hash::Hasher, io};

/// For a build script: sets `env!("FINGERPRINT")` to a hash of every Rust file under `src`, but for
/// modules named `tests`. It does not depend on the compiler or the target.
pub fn emit() -> io::Result<()> {
    let mut hash = fnv::FnvHasher::default();
    let files = walkdir::WalkDir::new("src").sort_by_file_name().into_iter();
    for entry in files.filter_entry(|it| it.path().file_stem() != Some("tests".as_ref())) {
        let path = entry?.into_path();
        if path.extension() == Some("rs".as_ref()) {
            hash.write(&fs::read(path)?);
        }
    }
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=FINGERPRINT={:016x}", hash.finish());
    Ok(())
}
