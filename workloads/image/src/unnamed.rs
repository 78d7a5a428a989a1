//! Scratch files that have no name, so that nothing is left behind however the program ends.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use jinni_files::unnamed::in_memory;
pub(crate) use jinni_files::unnamed::{alias, reserve};

/// Larger scratch files go on disk, where memory can be taken back from them.
const MEMORY_BYTES: usize = 1 << 30;

/// A file of `len` zeros for this program's own use. A large one is in `folder`.
pub(crate) fn scratch(len: usize, folder: &Path) -> io::Result<File> {
    match in_memory().filter(|_| len <= MEMORY_BYTES) {
        Some(file) => file.set_len(len as u64).map(|()| file),
        None => {
            tempfile::tempfile_in(folder).and_then(|file| reserve(&file, len as u64).map(|()| file))
        }
    }
}

/// All of a file, wherever its cursor is.
pub(crate) fn content(file: &File) -> io::Result<Vec<u8>> {
    let mut content = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut content, 0).map(|()| content)
}
