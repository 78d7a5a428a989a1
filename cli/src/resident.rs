//! What a node keeps in memory while it idles.
#![allow(unsafe_code)]

use std::{fs, ptr};

use rustix::mm::{Advice, madvise};

/// Lets go of this executable's code and constants. Linux maps a file in large runs, so starting up
/// has brought in megabytes that a node never uses, such as the workloads'. What it does use comes
/// back.
pub fn shed_code() -> Option<()> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let range = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let here = (shed_code as *const ()).addr();
    let code = maps.lines().find(|line| range(line).is_some_and(|it| it.contains(&here)))?;
    // The file's other read-only mapping has been written to, by the loader.
    let is_head = |line: &&str| {
        line.contains(" r--p 00000000 ")
            && line.split_whitespace().skip(3).eq(code.split_whitespace().skip(3))
    };
    for pages in maps.lines().filter(is_head).chain([code]).filter_map(range) {
        let start = ptr::without_provenance_mut(pages.start);
        // SAFETY: the range maps this executable and was never writable, so it reads the same afterwards.
        unsafe { madvise(start, pages.len(), Advice::LinuxDontNeed) }.ok()?;
    }
    Some(())
}
