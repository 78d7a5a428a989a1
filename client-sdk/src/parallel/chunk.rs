//! The task that applies a mapper to a run of items.

use std::{
    marker::PhantomData,
    time::{Duration, Instant},
};

use anyhow::Context;
use serde::{Deserialize, Serialize, de::value};

use super::{
    Mapper,
    tree::{Forest, Subtree},
};
use crate::{
    Task, TaskContext, TaskResult,
    blob::Packed,
    registry::{Registered, Registration},
};

/// Its parts are encoded apart, so that the mapper is encoded once and sizes can be measured.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Chunk<M> {
    pub mapper: Packed,
    /// How many items come before these.
    pub position: u64,
    pub items: Items,
    pub is_reduced: bool,
    pub _mapper: PhantomData<fn() -> M>,
}

/// The items of one chunk.
#[derive(Serialize, Deserialize)]
#[allow(missing_debug_implementations, reason = "users cannot name it")]
pub enum Items {
    /// Numbers, which the host counts out.
    Range(u64, u64),
    /// An encoded `Vec`.
    Listed(Packed),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    /// An encoded `Vec`, of outputs or of subtrees.
    pub values: Packed,
    pub took: Duration,
}

impl Registration {
    /// The entry for `M`'s chunks, which go by `M`'s name.
    pub const fn of_mapper<M: Mapper>() -> Self {
        Self::of::<Chunk<M>>().named_after::<M>()
    }
}

impl<M: Mapper> Registered for Chunk<M> {
    fn registration() -> &'static Registration {
        M::registration()
    }
}

impl<M: Mapper> Task for Chunk<M> {
    type Output = Report;

    async fn execute(self, cx: TaskContext) -> TaskResult<Report> {
        let mapper: M = self.mapper.decode().context("it cannot be read")?;
        // The mapper costs the same for any grain, so it is left out of the time.
        let started = Instant::now();
        let values = match &self.items {
            Items::Range(start, end) => {
                // The client has checked that the items are `u64`, which this hands straight over.
                let read = |number| {
                    M::Item::deserialize(value::U64Deserializer::<value::Error>::new(number))
                };
                let apply = |number| mapper.apply(&cx, read(number)?);
                self.gather((*start..*end).map(|number| (number, apply(number))))
            }
            Items::Listed(items) => {
                let items: Vec<_> = items.decode().context("its items cannot be read")?;
                self.gather(
                    (self.position..).zip(items.into_iter().map(|it| mapper.apply(&cx, it))),
                )
            }
        }?;
        Ok(Report { values, took: started.elapsed() })
    }
}

impl<M: Mapper> Chunk<M> {
    /// Each output comes with the number by which an error names its item.
    fn gather(
        &self,
        outputs: impl Iterator<Item = (u64, TaskResult<M::Output>)>,
    ) -> TaskResult<Packed> {
        let outputs = outputs.map(|(item, output)| output.with_context(|| format!("item {item}")));
        let encoded = match M::REDUCE.filter(|_| self.is_reduced) {
            None => Packed::of(&outputs.collect::<TaskResult<Vec<_>>>()?),
            Some(reduce) => {
                let mut forest = Forest::starting_at(self.position);
                for output in outputs {
                    forest.push(Subtree::leaf(output?), reduce);
                }
                Packed::of(&forest.subtrees)
            }
        };
        encoded.context("its output cannot be sent")
    }
}
