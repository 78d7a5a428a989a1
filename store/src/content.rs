//! A blob's bytes, wherever a sender has them, and their pieces as they go out.

use std::{
    fs::{self, File, Metadata},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use jinni_proto::{
    BlobId, limits,
    v1::{Need, Piece},
};

use crate::{
    Error,
    tree::{Layout, Tree},
};

/// The fastest level that still halves an executable.
const ZSTD_LEVEL: i32 = 1;
/// How many batches are compressed at once. In a debug build, one core would not fill a gigabit.
const SQUEEZERS: usize = 4;
/// Small pieces are read this much at a time, since each turn on another thread has a price.
pub(crate) const BATCH_BYTES: u64 = 1 << 20;

/// Fills a buffer with the bytes from an offset.
pub type Read = dyn Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync;

/// Opens a file that can be read again at any offset, and says how it is now.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    // Opening a pipe would wait for a writer, so the kind is looked at first.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    let facts = file.metadata()?;
    Ok((file, facts))
}

/// A blob's bytes.
#[derive(Clone)]
pub enum Content {
    /// In this process.
    Memory(Bytes),
    /// This many, read as they are needed.
    Reader(u64, Arc<Read>),
}

impl Content {
    /// All of a file, as long as it is now.
    pub fn of_file(file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        Ok(Self::stored(file, size))
    }

    pub(crate) fn stored(file: File, size: u64) -> Self {
        Self::Reader(size, Arc::new(move |offset, part| file.read_exact_at(part, offset)))
    }

    /// How many bytes it has.
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Reader(size, _) => *size,
        }
    }

    /// Some of its bytes. It may block.
    pub fn read(&self, Range { start, end }: Range<u64>) -> io::Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes.slice(start as usize..end as usize)),
            Self::Reader(_, read) => {
                let mut part = vec![0; (end - start) as usize];
                read(start, &mut part).map(|()| part.into())
            }
        }
    }

    /// Reads and hashes all of it, which blocks.
    pub(crate) fn hash(&self) -> io::Result<(BlobId, Tree)> {
        if self.size() > limits::BLOB_BYTES {
            let limit = limits::BLOB_BYTES >> 30;
            return Err(io::Error::other(format!("a blob may be {limit} GiB at most")));
        }
        Tree::grow(self.size(), |layout, index| {
            Ok(layout.leaf(index, &self.read(layout.range(index))?))
        })
    }

    /// Reads the pieces that `batches` names, a few batches at most before they are taken.
    pub(crate) fn pieces(
        self,
        layout: Layout,
        batches: impl Stream<Item = Result<Vec<u32>, Error>>,
        compress: bool,
    ) -> impl Stream<Item = Result<Piece, Error>> {
        let is_quick = matches!(self, Self::Memory(_)) && !compress;
        let read = move |indices: Vec<u32>| {
            let content = self.clone();
            let read = move || {
                let piece = |index| content.piece(layout, index, compress);
                // An empty batch gives an empty piece, which is a sign of life.
                let sign = indices.is_empty().then(|| Ok(Piece::default()));
                indices.into_iter().map(piece).chain(sign).collect::<Vec<_>>()
            };
            async move { Ok(stream::iter(if is_quick { read() } else { off_thread(read).await })) }
        };
        batches.map_ok(read).try_buffered(if compress { SQUEEZERS } else { 1 }).try_flatten()
    }

    fn piece(&self, layout: Layout, index: u32, compress: bool) -> Result<Piece, Error> {
        let started = Instant::now();
        let data = self.read(layout.range(index)).map_err(Error::unreadable)?;
        let read_nanos = started.elapsed().as_nanos() as u64;
        let squeezed = compress.then(|| zstd::bulk::compress(&data, ZSTD_LEVEL).ok()).flatten();
        let compressed = squeezed.is_some();
        let data = squeezed.map_or(data, Bytes::from);
        Ok(Piece { index, data, compressed, read_nanos, ..Piece::default() })
    }
}

/// The pieces that a receiver has asked for, in order.
pub(crate) fn wanted(need: Need, layout: Layout) -> impl Iterator<Item = u32> + Send {
    need.pieces.into_iter().flat_map(move |span| span.start..span.end.min(layout.count()))
}

/// Runs work that blocks, such as a disk's.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|it| it.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is stopping, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
