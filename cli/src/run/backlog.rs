//! Output that waits for its turn. All of it is in one temporary file, however many commands wait.

use std::{
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

use rustix::fs::{FallocateFlags, fallocate};

const COPY_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Backlog {
    file: Option<File>,
    end: u64,
    /// How many bytes have yet to be taken.
    waiting: u64,
}

impl Backlog {
    /// Where the next byte will be.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Writes out some of the bytes, and forgets them.
    pub fn take(&mut self, part: Range<u64>, sink: &mut impl Write) -> io::Result<()> {
        let (Some(file), size) = (&self.file, part.end - part.start) else { return Ok(()) };
        let mut buffer = Vec::new();
        for at in part.clone().step_by(COPY_BYTES as usize) {
            buffer.resize(COPY_BYTES.min(part.end - at) as usize, 0);
            file.read_exact_at(&mut buffer, at)?;
            sink.write_all(&buffer)?;
        }
        self.waiting -= size;
        if size >= COPY_BYTES {
            // A file system that cannot free the room has it used again once nothing waits.
            let _ = fallocate(
                file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                part.start,
                size,
            );
        }
        if self.waiting == 0 {
            self.end = 0;
        }
        Ok(())
    }
}

impl Write for Backlog {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok);
        file.and_then(|file| self.file.insert(file).write_all_at(data, self.end)).map_err(
            |cause| io::Error::other(format!("cannot keep output in a temporary file: {cause}")),
        )?;
        self.end += data.len() as u64;
        self.waiting += data.len() as u64;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
