//! Splits tasks and outcomes into messages that stay within the size limit.

use prost::Message;

use crate::{limits, v1};

/// Leaves room under [`limits::MESSAGE_BYTES`] for the entry that crosses it.
const BATCH_BYTES: usize = limits::MESSAGE_BYTES / 4;
/// Covers the ids, tags and blob name of one entry.
const ENTRY_BYTES: usize = 96;

/// Something whose size in a message is known without encoding it.
pub trait Weigh {
    /// An upper bound on the encoded size.
    fn weight(&self) -> usize;
}

impl Weigh for v1::Task {
    fn weight(&self) -> usize {
        ENTRY_BYTES + self.body.len() + self.handles.as_deref().map_or(0, Message::encoded_len)
    }
}

impl Weigh for v1::Outcome {
    fn weight(&self) -> usize {
        let failure = self.failure.as_ref().map_or(0, |it| it.message.len() + it.host.len());
        let handles = self.handles.as_deref().map_or(0, Message::encoded_len);
        ENTRY_BYTES + self.value.len() + failure + handles
    }
}

/// Gathers `entries`, in order, into as few messages' worth as fit.
pub fn batches<T: Weigh>(entries: impl IntoIterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    let mut entries = entries.into_iter();
    std::iter::from_fn(move || {
        let mut batch = Vec::with_capacity(entries.size_hint().0.min(BATCH_BYTES / ENTRY_BYTES));
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(entry) = entries.next()
        {
            bytes += entry.weight();
            batch.push(entry);
        }
        (!batch.is_empty()).then_some(batch)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_batch_fits_a_message_and_order_is_kept() {
        for size in [0, 1000, limits::INLINE_BYTES] {
            let body = bytes::Bytes::from(vec![0; size]);
            let count = (3 * limits::MESSAGE_BYTES / (size + 16)) as u64;
            let task = |id| v1::Task { id, kind: 1, body: body.clone(), ..v1::Task::default() };
            let mut ids = Vec::new();
            for tasks in batches((0..count).map(task)) {
                ids.extend(tasks.iter().map(|task| task.id));
                assert!(
                    v1::Tasks { lane: 1, tasks, doubted: false }.encoded_len()
                        <= limits::MESSAGE_BYTES
                );
            }
            assert!(ids.into_iter().eq(0..count));
        }
    }
}
