//! Encodes bands of an image on several threads. The bytes do not depend on how many.

use std::{sync::mpsc, thread};

use crate::Fault;

/// Gives `write` what `encode` makes of each number below `count`, in order.
pub(super) fn encode_in_order<T: Send>(
    count: usize,
    threads: usize,
    encode: impl Fn(usize) -> Result<T, Fault> + Sync,
    mut write: impl FnMut(usize, T) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let threads = threads.min(count);
    if threads <= 1 {
        return (0..count).try_for_each(|band| write(band, encode(band)?));
    }
    thread::scope(|scope| {
        let encode = &encode;
        let queues = Vec::from_iter((0..threads).map(|first| {
            let (sender, queue) = mpsc::sync_channel(2);
            let mut bands = (first..count).step_by(threads);
            scope.spawn(move || bands.all(|band| sender.send(encode(band)).is_ok()));
            queue
        }));
        // A queue ends early only if its thread panicked, and then so does the scope.
        let mut bands =
            (0..count).map_while(|band| Some((band, queues[band % threads].recv().ok()?)));
        bands.try_for_each(|(band, encoded)| write(band, encoded?))
    })
}
