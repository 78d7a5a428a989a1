//! Packs files and folders: small files ride in the task, large ones are blobs, and those between
//! share a blob, so that no file costs a round trip that it does not outweigh.

use std::{
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use jinni_proto::{
    limits,
    v1::{Extent, FileList, PackedFile},
};
use jinni_store::{Content, Original};
use prost::Message;
use walkdir::WalkDir;

use super::paths::{inside, shown, to_wire};
use crate::{Blob, Error};

/// How much of files and output rides in one task or result.
pub(super) const INLINE_BYTES: usize = limits::INLINE_BYTES / 4 * 3;
/// From this size a file is a blob of its own, which hosts keep whatever else changes.
pub(super) const ALONE_BYTES: u64 = 16 << 20;

/// A file or a folder.
pub(super) struct Found {
    pub source: PathBuf,
    /// Its path on the other side.
    pub name: Bytes,
    pub metadata: Metadata,
}

/// Lists `source` and all below it as if it were at `name`. Links are followed.
pub(super) fn walk(source: &Path, name: &Path) -> io::Result<Vec<Found>> {
    let metadata = source.metadata()?;
    let is_folder = metadata.is_dir();
    if !is_folder && !metadata.is_file() {
        return Err(io::Error::other("it is neither a file nor a folder"));
    }
    let mut found = vec![Found { source: source.into(), name: to_wire(name), metadata }];
    let below = is_folder.then(|| WalkDir::new(source).min_depth(1).follow_links(true));
    for entry in below.into_iter().flat_map(WalkDir::sort_by_file_name) {
        let entry = entry.map_err(io::Error::other)?;
        let metadata = entry.path().metadata()?;
        // A socket or a pipe has no content to send.
        if metadata.is_dir() || metadata.is_file() {
            let name = name.join(entry.path().strip_prefix(source).map_err(io::Error::other)?);
            found.push(Found { source: entry.into_path(), name: to_wire(name), metadata });
        }
    }
    Ok(found)
}

pub(super) fn is_executable(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.mode() & 0o100 != 0
}

/// Reads or hashes what is at `path`. Up to `inline_room` bytes go into the list itself.
pub(super) fn pack(
    path: &Path,
    mut inline_room: usize,
    blobs: &mut Vec<Blob>,
) -> Result<Vec<PackedFile>, Error> {
    let found = walk(path, &inside(path)).map_err(|it| Error::Blob(unreadable(path, it)))?;
    let (mut files, mut groups) = (Vec::new(), vec![Vec::new()]);
    for (index, Found { source, name, metadata }) in found.into_iter().enumerate() {
        let (size, executable) = (metadata.len(), is_executable(&metadata));
        let file = files.push_mut(PackedFile { path: name, content: None, executable });
        match size {
            _ if metadata.is_dir() => {}
            _ if size <= inline_room as u64 => {
                let mut bytes = vec![0; size as usize];
                let read = File::open(&source).and_then(|mut file| file.read_exact(&mut bytes));
                read.map_err(|cause| Error::Blob(unreadable(&source, cause)))?;
                inline_room -= bytes.len();
                file.content = Some(Bytes::from(bytes).into());
            }
            ALONE_BYTES.. => groups.push(vec![(index, source, size)]),
            _ => groups[0].push((index, source, size)),
        }
    }
    for group in groups.into_iter().filter(|group| !group.is_empty()) {
        let (mut parts, mut indices, mut offset) = (Vec::new(), Vec::new(), 0);
        for (index, source, length) in group {
            indices.push((index, offset, length));
            parts.push((source, offset..offset + length));
            offset += length;
        }
        let whole = hash(Content::Reader(offset, Arc::new(end_to_end(parts))), blobs)?;
        for (index, offset, length) in indices {
            files[index].content = Some(Extent { offset, length, ..whole.clone() });
        }
    }
    Ok(files)
}

/// The list itself as a blob.
pub(super) fn seal(files: Vec<PackedFile>, blobs: &mut Vec<Blob>) -> Result<Extent, Error> {
    hash(Content::Memory(FileList { files }.encode_to_vec().into()), blobs)
}

fn hash(content: Content, blobs: &mut Vec<Blob>) -> Result<Extent, Error> {
    let blob = Blob::of(Original::hash(content).map_err(|cause| Error::Blob(cause.to_string()))?);
    let (length, blob) = (blob.len(), blobs.push_mut(blob));
    Ok(Extent { blob: Some(blob.id().to_wire()), length, ..Extent::default() })
}

/// Reads files as if they were one. None is kept open, since a job may have more than a process can.
fn end_to_end(
    parts: Vec<(PathBuf, std::ops::Range<u64>)>,
) -> impl Fn(u64, &mut [u8]) -> io::Result<()> {
    let here = std::env::current_dir().unwrap_or_default();
    move |mut offset, mut buffer| {
        let mut rest = parts[parts.partition_point(|(_, range)| range.end <= offset)..].iter();
        while let Some((path, range)) = rest.next().filter(|_| !buffer.is_empty()) {
            let (part, after) =
                buffer.split_at_mut(buffer.len().min((range.end - offset) as usize));
            File::open(here.join(path))
                .and_then(|file| file.read_exact_at(part, offset - range.start))
                .map_err(|cause| io::Error::other(unreadable(path, cause)))?;
            (offset, buffer) = (range.end, after);
        }
        Ok(())
    }
}

fn unreadable(path: &Path, cause: io::Error) -> String {
    format!("cannot read {}: {cause}", shown(&to_wire(path)))
}
