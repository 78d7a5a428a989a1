//! Has a grid make the tiles of one image, while the input is still being decoded.

use std::{
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
};

use jinni::{
    Bytes, Grid,
    placement::{Placement, Report},
};

use crate::{
    Error, Fault, Progress, Rect,
    error::Failure,
    formats::{BandEncoder, Feed, Sink},
    job::Paths,
    operation::Packed,
    raster::Raster,
    tasks::{Delivered, Delivery, RenderTile, Supply},
};

pub(crate) struct Rendering<'a> {
    pub(crate) paths: &'a Paths,
    pub(crate) operations: Vec<Packed>,
    /// Each tile of the output, and what it needs of the input.
    pub(crate) tiles: Vec<(Rect, Rect)>,
    pub(crate) input: Raster,
    /// Present if hosts encode the tiles.
    pub(crate) encoder: Option<BandEncoder>,
}

impl Rendering<'_> {
    /// `feed` is what has still to set the input's pixels.
    pub(crate) fn run(
        self,
        grid: &Grid,
        placement: Placement,
        feed: Option<Feed>,
        sink: &mut Sink,
        progress: &mut impl FnMut(Progress),
    ) -> Result<Report, Error> {
        let height = self.input.rows.shape.area().bottom;
        thread::scope(|scope| {
            let (sender, news) = mpsc::channel();
            let mut decoded = Decoded { rows: if feed.is_some() { 0 } else { height }, news };
            if let Some(steps) = feed.map(|feed| feed.fill(&self.input)) {
                let blame = |fault| self.paths.blame(Failure::Input(fault));
                let mut steps = steps.map(move |step| (step.is_ok(), step.map_err(blame)));
                scope.spawn(move || steps.all(|(is_ok, step)| sender.send(step).is_ok() && is_ok));
            }
            let report = self.place(grid, placement, &mut decoded, sink, progress)?;
            // Rows that no tile needs must be sound too.
            match decoded.wait_for(height) {
                Err(Stop::Failed(error)) => Err(error),
                // The decoder's own error went to a second copy of a tile, whose first then won.
                Err(Stop::Skipped) => {
                    let fault = Fault::damaged("it cannot be decoded to its end");
                    Err(self.paths.blame(Failure::Input(fault)))
                }
                Ok(()) => Ok(report),
            }
        })
    }

    fn place(
        &self,
        grid: &Grid,
        placement: Placement,
        decoded: &mut Decoded,
        sink: &mut Sink,
        progress: &mut impl FnMut(Progress),
    ) -> Result<Report, Error> {
        let Self { paths, operations, tiles, input, encoder } = self;
        let address_of = |raster: &Raster| raster.address().filter(|_| grid.is_embedded());
        let address = address_of(input);
        let delivery = sink.raster().and_then(address_of).map(Delivery::InPlace);
        let delivery = delivery.or(encoder.map(Delivery::Encoded)).unwrap_or(Delivery::Pixels);
        let has_failed = AtomicBool::new(false);
        let make = |index: usize| {
            let (area, needs) = tiles[index];
            if has_failed.load(Ordering::Relaxed) {
                return Err(Stop::Skipped);
            }
            decoded.wait_for(needs.bottom)?;
            let supply = match address.clone() {
                Some(address) => Supply::InPlace(address),
                None => {
                    let pixels = input.read(needs).map_err(|it| paths.blame(Failure::input(it)))?;
                    Supply::Enclosed(Bytes::from_owner(pixels))
                }
            };
            let (operations, delivery) = (operations.clone(), delivery.clone());
            Ok(RenderTile { input: input.rows.shape, operations, area, supply, delivery })
        };
        let mut keep = |index: usize, made: Result<Delivered, Failure>| {
            let kept = made.and_then(|it| store(sink, tiles[index].0, it).map_err(Failure::Output));
            kept.map_err(|it| paths.blame(it).into())
        };

        let total = tiles.len();
        progress(Progress::Tiles { done: 0, total });
        let mut placed = grid.try_place(total, make, placement);
        let mut results = placed.blocking();
        for done in 1..=total {
            let kept = results.next().map(|(index, made)| keep(index, made?));
            if let Some(Err(Stop::Failed(error))) = kept {
                // A task must not outlive the files that it uses in place: others take their numbers.
                if grid.is_embedded() {
                    has_failed.store(true, Ordering::Relaxed);
                    results.for_each(drop);
                }
                return Err(error);
            }
            progress(Progress::Tiles { done, total });
        }
        drop(results);
        Ok(placed.report())
    }
}

fn store(sink: &mut Sink, area: Rect, tile: Delivered) -> Result<(), Fault> {
    let misfit = || Fault::System("a host returned a tile in the wrong form".into());
    match (tile, sink) {
        (Delivered::Encoded(bands), Sink::Joined(joiner)) => joiner.add(bands),
        (Delivered::Encoded(_), _) => Err(misfit()),
        (Delivered::Pixels(it), sink) => Ok(sink.raster().ok_or_else(misfit)?.write(area, &it)?),
        (Delivered::InPlace, _) => Ok(()),
    }
}

/// How far the decoder has come. Dropping it stops the decoder.
struct Decoded {
    rows: i64,
    /// It holds one number for each band at most.
    news: Receiver<Result<i64, Error>>,
}

impl Decoded {
    /// A fault further down is told as soon as it is known.
    fn wait_for(&mut self, rows: i64) -> Result<(), Stop> {
        for step in self.news.try_iter() {
            self.rows = step?;
        }
        while self.rows < rows {
            self.rows = self.news.recv().map_err(|_| Stop::Skipped)??;
        }
        Ok(())
    }
}

/// Why a tile was not made.
enum Stop {
    Failed(Error),
    /// An earlier one failed.
    Skipped,
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
