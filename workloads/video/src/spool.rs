//! Hands frames to an embedded grid's tasks through memory that they share.
//!
//! A frame that is sent lands in fresh pages, which costs more than coding it. These are reused.

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::Arc};

use jinni_files::unnamed;

use crate::{Frame, Input};

/// A ring of frames, in a file that has no name and so cannot be left behind.
pub(crate) struct Spool {
    file: File,
    path: Arc<Path>,
    capacity: u64,
    count: u64,
}

impl Spool {
    /// `None` on a system that has no such files.
    pub(crate) fn new(frames: usize) -> Option<Self> {
        let file = unnamed::in_memory()?;
        let path = unnamed::alias(&file)?.into();
        Some(Self { file, path, capacity: frames as u64, count: 0 })
    }

    /// Overwrites the oldest frame once the ring is full. A frame that finds no room stays as it is.
    pub(crate) fn put(&mut self, frame: Frame) -> Input {
        let offset = self.count % self.capacity * frame.bytes().len() as u64;
        self.count += 1;
        match self.file.write_all_at(frame.bytes(), offset) {
            Ok(()) => Input::Stored { path: self.path.clone(), offset },
            Err(_) => Input::Frame(frame),
        }
    }
}
