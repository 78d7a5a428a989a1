//! What a node keeps in memory while it idles.
#![allow(unsafe_code)]

use std::{fs, ptr};

use rustix::mm::{Advice, madvise};

/// Lets go of this executable's code. Linux maps a file in large runs, so starting up has brought
/// in megabytes that a node never runs, such as the workloads'. What it does run comes back.
pub fn shed_code() -> Option<()> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let range = |line: &str| {
        let (start, end) = line.split_once(" r-xp ")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let here = (shed_code as *const ()).addr();
    let code = maps.lines().filter_map(range).find(|range| range.contains(&here))?;
    // SAFETY: the range is a read-only mapping of this executable, so it reads the same afterwards.
    unsafe { madvise(ptr::without_provenance_mut(code.start), code.len(), Advice::LinuxDontNeed) }
        .ok()
}
