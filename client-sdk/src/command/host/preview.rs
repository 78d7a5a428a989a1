//! Sends on what a long command prints while it runs. Its result has all of that again.

use std::time::{Duration, Instant};

/// A command that ends sooner sends nothing.
const PERIOD: Duration = Duration::from_secs(1);
/// For each stream, since the broker stores this twice.
const MOST_BYTES: usize = 16 << 20;
const PART_BYTES: usize = 64 << 10;

pub(super) struct Preview {
    due: Instant,
    unsent: [Vec<u8>; 2],
    pub sent: [usize; 2],
}

impl Preview {
    pub fn new(now: Instant) -> Self {
        Self { due: now + PERIOD, unsent: Default::default(), sent: [0; 2] }
    }

    pub fn hear(&mut self, stream: usize, data: &[u8]) {
        let room = MOST_BYTES - self.sent[stream] - self.unsent[stream].len();
        self.unsent[stream].extend(&data[..room.min(data.len())]);
    }

    /// A line that has only begun waits a period, so that few are mixed with other commands'.
    pub fn send_if_due(&mut self, now: Instant, mut send: impl FnMut(usize, &[u8])) {
        if now < self.due {
            return;
        }
        self.due = now + PERIOD;
        for (stream, unsent) in self.unsent.iter_mut().enumerate() {
            let end = unsent.iter().rposition(|it| *it == b'\n').map_or(unsent.len(), |at| at + 1);
            unsent[..end].chunks(PART_BYTES).for_each(|part| send(stream, part));
            unsent.drain(..end);
            self.sent[stream] += end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_lines_go_first_and_no_more_than_the_limit() {
        let start = Instant::now();
        let mut preview = Preview::new(start);
        let sent_after = |preview: &mut Preview, periods| {
            let mut sent = Vec::<u8>::new();
            preview.send_if_due(start + PERIOD * periods, |_, data| sent.extend(data));
            sent
        };
        preview.hear(0, b"one\ntw");
        assert_eq!([0, 1, 2].map(|it| sent_after(&mut preview, it)), [&b""[..], b"one\n", b"tw"]);
        preview.hear(0, &vec![b'\n'; MOST_BYTES]);
        assert_eq!(sent_after(&mut preview, 3).len(), MOST_BYTES - 6);
        assert_eq!(preview.sent, [MOST_BYTES, 0]);
    }
}
