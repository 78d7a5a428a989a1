//! Keeps chunks in flight, and hands their values over in order.

use std::{
    collections::BTreeMap,
    marker::PhantomData,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;

use super::{
    Mapper, Parallel, Source,
    chunk::{Chunk, Items, Report},
    grain::Grain,
};
use crate::{Error, Grid, blob::Packed, progress};

/// For each slot, one chunk runs and one waits. More would be cut before their cost is known.
const UNFINISHED_PER_SLOT: usize = 2;
/// How far the other slots may run ahead of a slow chunk.
const HELD_PER_SLOT: usize = 32;

pub(super) struct Pipeline<S, M> {
    /// Has a lane of its own, so that the loop takes turns with other work and is cancelled whole.
    grid: Grid,
    /// `None` once it has run out, or something has failed.
    source: Option<S>,
    mapper: Result<Packed, Error>,
    is_reduced: bool,
    grain: Grain,
    bar: Option<ProgressBar>,
    /// How many items have been cut, and how many handed over.
    cut: u64,
    delivered: u64,
    unfinished: FuturesUnordered<BoxFuture<'static, Finished>>,
    /// By position.
    finished: BTreeMap<u64, Finished>,
    _mapper: PhantomData<fn() -> M>,
}

struct Finished {
    position: u64,
    count: u64,
    sent_bytes: usize,
    report: Result<Report, Error>,
}

impl<S: Source, M: Mapper<Item = S::Item>> Pipeline<S, M> {
    pub fn start(parallel: Parallel<S>, mapper: &M, is_reduced: bool) -> Self {
        let Parallel { grid, source, grain, has_bar } = parallel;
        let mut pipeline = Self {
            grid: Grid { lane: grid.lane.sibling(), ..grid },
            bar: has_bar.then(|| progress::bar(source.remaining())),
            source: Some(source),
            mapper: Packed::of(mapper).map_err(unsendable::<M>),
            is_reduced,
            grain,
            cut: 0,
            delivered: 0,
            unfinished: FuturesUnordered::new(),
            finished: BTreeMap::new(),
            _mapper: PhantomData,
        };
        pipeline.refill();
        pipeline
    }

    /// The next chunk's values. Nothing follows an error.
    pub fn poll_chunk<T: DeserializeOwned>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Vec<T>, Error>>> {
        loop {
            self.refill();
            if let Some(Finished { count, report, .. }) = self.finished.remove(&self.delivered) {
                self.delivered += count;
                let values = report.and_then(|it| M::registration().decode_output(&it.values));
                return Poll::Ready(Some(values.inspect_err(|_| self.stop())));
            }
            let Some(chunk) = ready!(self.unfinished.poll_next_unpin(cx)) else {
                self.stop();
                return Poll::Ready(None);
            };
            self.file(chunk);
        }
    }

    fn refill(&mut self) {
        let slots = self.grid.slots().max(1);
        while let Some(source) = &mut self.source
            && self.unfinished.len() < UNFINISHED_PER_SLOT * slots
            && self.finished.len() < HELD_PER_SLOT * slots
        {
            let position = self.cut;
            let cut = source.cut(self.grain.next(source.remaining(), slots));
            match (cut.map_err(unsendable::<M>), self.mapper.clone()) {
                (Ok((0, _)), _) => self.source = None,
                (Ok((count, items)), Ok(mapper)) => self.submit(count, items, mapper),
                (Err(error), _) | (_, Err(error)) => {
                    self.file(Finished { position, count: 0, sent_bytes: 0, report: Err(error) });
                }
            }
        }
    }

    fn submit(&mut self, count: u64, items: Items, mapper: Packed) {
        let (position, is_reduced) = (self.cut, self.is_reduced);
        self.cut += count;
        let sent_bytes = if let Items::Listed(list) = &items { list.size() } else { 0 };
        let chunk = Chunk::<M> { mapper, position, items, is_reduced, _mapper: PhantomData };
        let finish = move |report| Finished { position, count, sent_bytes, report };
        self.unfinished.push(self.grid.submit(chunk).map(finish).boxed());
    }

    fn file(&mut self, chunk: Finished) {
        match &chunk.report {
            Ok(Report { values, took }) => {
                // A reduced chunk's values barely shrink with the grain.
                let bytes = chunk.sent_bytes + if self.is_reduced { 0 } else { values.size() };
                self.grain.observe(chunk.count, *took, bytes as u64);
                self.bar.iter().for_each(|bar| bar.inc(chunk.count));
            }
            // Earlier chunks still finish, so that the first failure in order is the one reported.
            Err(_) => self.source = None,
        }
        self.finished.insert(chunk.position, chunk);
    }
}

impl<S, M> Pipeline<S, M> {
    fn stop(&mut self) {
        if !self.unfinished.is_empty() {
            self.grid.lane.abandon();
        }
        (self.source, self.bar) = (None, None);
        self.unfinished.clear();
        self.finished.clear();
    }
}

impl<S, M> Drop for Pipeline<S, M> {
    fn drop(&mut self) {
        self.stop();
    }
}

fn unsendable<M: Mapper>(cause: jinni_codec::Error) -> Error {
    M::registration().encoding_error(format!("it cannot be sent: {cause}"))
}
