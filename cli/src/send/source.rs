//! What `jinni send` sends: a file, or random data that is made as it is read.

use std::{
    fs::{File, Metadata},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use jinni::{Blob, Grid};
use jinni_store::open_regular;

/// Generated data is made in runs of this length, each from a seed of its own. A blob is
/// always read at the same offsets, or at whole runs from them.
const RUN_BYTES: u64 = 16 << 10;

pub struct Source(Arc<Parts>);

struct Parts {
    size: u64,
    origin: Origin,
    /// How much has been read, and how long that took.
    bytes: AtomicU64,
    nanos: AtomicU64,
}

enum Origin {
    /// With how it was when opened.
    File(File, Metadata),
    Seed(u64),
}

impl Source {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (file, facts) = open_regular(path).with_context(|| format!("cannot read {path:?}"))?;
        Ok(Self::new(facts.len(), Origin::File(file, facts)))
    }

    pub fn generate(size: u64) -> Self {
        Self::new(size, Origin::Seed(fastrand::u64(..)))
    }

    fn new(size: u64, origin: Origin) -> Self {
        Self(Arc::new(Parts { size, origin, bytes: 0.into(), nanos: 0.into() }))
    }

    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// How long reading it once takes, at the rate so far.
    pub fn read_time(&self) -> Duration {
        let passes = self.0.bytes.load(Relaxed) as f64 / self.size().max(1) as f64;
        Duration::from_nanos(self.0.nanos.load(Relaxed)).div_f64(passes.max(1.0))
    }

    pub async fn put(&self, grid: &Grid, range: Range<u64>) -> Result<Blob, jinni::Error> {
        let parts = self.0.clone();
        let read = move |offset, buffer: &mut [u8]| parts.read(range.start + offset, buffer);
        grid.put_with(range.end - range.start, read).await
    }

    /// Each block is checked against its own hash, which would not show that two are from
    /// different versions.
    pub fn check_unchanged(&self) -> anyhow::Result<()> {
        if let Origin::File(file, then) = &self.0.origin {
            let now = file.metadata()?;
            let is_same = (now.len(), now.modified()?) == (then.len(), then.modified()?);
            ensure!(is_same, "the file changed while it was being sent");
        }
        Ok(())
    }
}

impl Parts {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let started = Instant::now();
        match &self.origin {
            Origin::File(file, _) => file.read_exact_at(buffer, offset)?,
            Origin::Seed(seed) => {
                for (run, part) in (0..).zip(buffer.chunks_mut(RUN_BYTES as usize)) {
                    let place = fastrand::Rng::with_seed(offset + run * RUN_BYTES).u64(..);
                    fastrand::Rng::with_seed(seed ^ place).fill(part);
                }
            }
        }
        self.bytes.fetch_add(buffer.len() as u64, Relaxed);
        self.nanos.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        Ok(())
    }
}
