//! Where a compressed video can be cut, judged by its packets alone.

use std::ops::Range;

use crate::ffmpeg::probe::Entry;

/// Each chunk starts with an intra frame, so the longest wanted is about the encoders' own interval
/// between those. A short video gets shorter chunks, so that it still spreads.
const CHUNK_FRAMES: Range<u64> = 48..240;
const WANTED_CHUNKS: u64 = 32;
/// Starting ffmpeg costs as much as coding a few frames of this size, so smaller ones go in longer
/// chunks.
const SMALL_PIXELS: u64 = 1280 * 720;
/// A video with fewer chunks than this makes up for them with threads.
const WANTED_THREADS: u64 = 8;
/// A chunk is held in memory, and may end at the next key frame once it is this large.
pub const CHUNK_BYTES: u64 = 256 << 20;
/// Key frames further apart than this leave nothing to spread.
const MOST_FRAMES: usize = 3000;

/// The usual floor under a chunk's length, for frames of this size.
pub fn fewest_frames(pixels: u64) -> u64 {
    (CHUNK_FRAMES.start * SMALL_PIXELS / pixels.max(1)).clamp(CHUNK_FRAMES.start, CHUNK_FRAMES.end)
}

/// The length of chunks. It does not depend on the grid, so that the output does not.
pub fn chunk_frames(total: Option<u64>, fewest: u64) -> usize {
    let wanted = total.map_or(u64::MAX, |total| total / WANTED_CHUNKS);
    wanted.min(CHUNK_FRAMES.end).max(fewest) as usize
}

/// The threads for each of so many chunks. They change an encoder's bytes, so the grid has no say.
pub fn threads(chunks: u64) -> u32 {
    (WANTED_THREADS / chunks.max(1)).max(1) as u32
}

/// One chunk of the source.
#[derive(Debug, PartialEq)]
pub struct Cut {
    /// What a decoder needs. In an open group of pictures, the last frames before a key frame are
    /// coded after it, so this reaches into the next chunk's packets.
    pub packets: Range<usize>,
    /// The times of the frames to encode, in order.
    pub shown: Vec<i64>,
}

/// `first` is the time of the first frame that decodes. A step in time of over `longest_step`
/// counts as a splice. The error says what keeps the video from being cut.
pub fn plan(
    entries: &[Entry],
    first: i64,
    longest_step: i64,
    fewest: u64,
) -> Result<Vec<Cut>, &'static str> {
    let is_shown = |entry: &Entry| !entry.is_hidden && entry.pts >= first;
    let mut shown: Vec<_> = entries
        .iter()
        .zip(0..)
        .filter(|it| is_shown(it.0))
        .map(|(entry, index)| (entry.pts, index))
        .collect();
    shown.sort_unstable();
    let (Some(&(earliest, _)), Some(&(last, _))) = (shown.first(), shown.last()) else {
        return Err("its packets have no frames");
    };
    if entries.iter().any(|entry| entry.is_hidden && (first..=last).contains(&entry.pts)) {
        return Err("its edit list skips frames in the middle");
    }
    let is_even = |pair: &[(i64, usize)]| (1..=longest_step).contains(&(pair[1].0 - pair[0].0));
    let mut latest = i64::MIN;
    let keys_lead = entries.iter().all(|entry| {
        let leads = !entry.is_key || entry.pts > latest;
        latest = latest.max(entry.pts);
        leads
    });
    if earliest != first || !keys_lead || !shown.windows(2).all(is_even) {
        return Err("its timestamps repeat or jump");
    }

    let wanted = chunk_frames(Some(shown.len() as u64), fewest);
    let start = entries.iter().rposition(|it| it.is_key && it.pts <= first).unwrap_or(0);
    let (mut cuts, mut bytes) = (vec![Cut { packets: start..start, shown: Vec::new() }], 0);
    for (pts, index) in shown {
        let so_far = cuts[cuts.len() - 1].shown.len();
        if entries[index].is_key && (so_far >= wanted || bytes >= CHUNK_BYTES) {
            cuts.push(Cut { packets: index..index, shown: Vec::new() });
            bytes = 0;
        }
        let cut = cuts.last_mut().expect("it starts with one");
        cut.packets.end = cut.packets.end.max(index + 1);
        cut.shown.push(pts);
        bytes += u64::from(entries[index].size);
        if cut.shown.len() > MOST_FRAMES {
            return Err("its key frames are too far apart");
        }
    }
    Ok(cuts)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In the order of decoding: I0, and then each anchor before the two frames that precede it.
    fn open_groups(frames: i64) -> Vec<Entry> {
        let order =
            [0].into_iter().chain((3..frames).step_by(3).flat_map(|it| [it, it - 2, it - 1]));
        order.map(|pts| Entry { pts, size: 1, is_key: pts % 30 == 0, is_hidden: false }).collect()
    }

    #[test]
    fn a_chunk_reaches_past_the_next_key_frame_for_its_last_frames() {
        let cuts = plan(&open_groups(100), 0, 1, 48).unwrap();
        assert_eq!(cuts[0], Cut { packets: 0..61, shown: (0..60).collect() });
        assert_eq!(cuts[1..], [Cut { packets: 58..100, shown: (60..100).collect() }]);
    }

    #[test]
    fn small_pictures_get_long_chunks_and_few_chunks_get_threads() {
        assert_eq!([640 * 272, 720 * 480, 1920 * 1080].map(fewest_frames), [240, 128, 48]);
        assert_eq!([0, 1, 2, 3, 5, 500].map(threads), [8, 8, 4, 2, 1, 1]);
    }

    #[test]
    fn hidden_frames_at_the_ends_are_decoded_only_where_needed() {
        let mut entries = open_groups(100);
        entries.iter_mut().for_each(|it| it.is_hidden = !(35..80).contains(&it.pts));
        assert_eq!(
            plan(&entries, 35, 1, 48),
            Ok(vec![Cut { packets: 28..81, shown: (35..80).collect() }])
        );
    }

    #[test]
    fn what_cannot_be_cut_exactly_is_not_cut() {
        let refusal = |change: fn(&mut Entry)| {
            let mut entries = open_groups(4000);
            entries[50..].iter_mut().for_each(change);
            plan(&entries, 0, 10, 48).unwrap_err()
        };
        assert!(refusal(|it| it.is_hidden = it.pts == 70).contains("edit list"));
        assert!(refusal(|it| it.pts -= 20).contains("timestamps"));
        assert!(refusal(|it| it.pts += 20).contains("timestamps"));
        assert!(refusal(|it| it.is_key = false).contains("far apart"));
    }
}
