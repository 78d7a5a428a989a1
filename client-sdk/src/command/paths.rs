//! Paths as the bytes that travel, and where a client's path is in a scratch folder.

use std::{
    borrow::Cow,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path},
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;

use crate::error::inert;

/// The folder, beside a command, that stands for the client's `/`.
pub const ROOT: &str = ".jinni-root";

/// Where a command finds the client's file at `path`, or must leave the one that goes there. A
/// relative path is the same on both sides, even if it begins with `..`.
///
/// ```
/// # use std::path::Path;
/// assert_eq!(jinni::command::inside(Path::new("../a.wav")), Path::new("../a.wav"));
/// assert_eq!(jinni::command::inside(Path::new("/music/a.wav")), Path::new(".jinni-root/music/a.wav"));
/// ```
pub fn inside(path: &Path) -> Cow<'_, Path> {
    if path.is_relative() {
        return path.into();
    }
    Cow::Owned([OsStr::new(ROOT), path.as_os_str()].join(OsStr::new("")).into())
}

/// How many folders above its start a path reaches.
pub(super) fn climb(path: &[u8]) -> usize {
    let heights = as_path(path).components().scan(0_isize, |height, part| {
        *height += isize::from(part == Component::ParentDir);
        *height -= isize::from(matches!(part, Component::Normal(_)));
        Some(*height)
    });
    heights.fold(0, isize::max) as usize
}

pub(super) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(super) fn to_wire(text: impl AsRef<OsStr>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref().as_bytes())
}

/// Bytes as text that a terminal shows, and does not obey.
pub fn shown(bytes: &[u8]) -> String {
    inert(&String::from_utf8_lossy(bytes))
}

pub(super) fn nanos_since_1970(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}
