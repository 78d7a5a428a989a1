//! The median of small windows, by sorting networks that `build.rs` has written out as code.

use crate::{Sample, Tile, TileMut};

/// A row must have at least this many samples.
pub(super) const LANES: usize = 64;

/// Neighbouring samples, which the compiler makes one vector or a few.
type Strip<T> = [T; LANES];

struct Size<const SIZE: usize>;

trait Unrolled<const SIZE: usize, const ROWS: usize> {
    /// The medians of `WINDOWS` windows, each a row below the last.
    fn medians<T: Sample>(strips: &[[&Strip<T>; SIZE]; ROWS], lane: usize) -> [T; WINDOWS];
}

include!(concat!(env!("OUT_DIR"), "/unrolled.rs"));

#[inline(always)]
fn order<T: Sample>(a: T, b: T) -> (T, T) {
    (if a < b { a } else { b }, if a < b { b } else { a })
}

/// The filter for this size, if it has one.
pub(super) fn median<T: Sample>(size: usize) -> Option<fn(&Tile, &mut TileMut)> {
    match size {
        3 => Some(|input, output| vectorised!(_ => run::<T, 3, _>(input, output))),
        5 => Some(|input, output| vectorised!(_ => run::<T, 5, _>(input, output))),
        7 => Some(|input, output| vectorised!(_ => run::<T, 7, _>(input, output))),
        9 => Some(|input, output| vectorised!(_ => run::<T, 9, _>(input, output))),
        _ => None,
    }
}

#[inline(always)]
fn run<T: Sample, const SIZE: usize, const ROWS: usize>(input: &Tile, output: &mut TileMut)
where
    Size<SIZE>: Unrolled<SIZE, ROWS>,
{
    let (area, step) = (output.area(), input.image().channels.count());
    let len = area.width() * step;
    let blank = [T::truncate(0); LANES];
    for top in area.rows().step_by(WINDOWS) {
        // The windows of a last, short group read any row, and are not stored.
        let y = |row: usize| (top + row as i64 - SIZE as i64 / 2).min(input.area().bottom - 1);
        let rows: [&[T]; ROWS] = std::array::from_fn(|row| input.row(y(row)));
        let mut outputs = Vec::from_iter(output.rows_from::<T>(top).take(WINDOWS));
        for start in (0..len).step_by(LANES) {
            // The last strip overlaps the one before it.
            let start = start.min(len - LANES);
            let mut strips = [[&blank; SIZE]; ROWS];
            for (strips, row) in strips.iter_mut().zip(rows) {
                for (column, strip) in strips.iter_mut().enumerate() {
                    *strip = row[start + column * step..].first_chunk().expect("within the halo");
                }
            }
            let mut medians = [blank; WINDOWS];
            for lane in 0..LANES {
                let found = Size::<SIZE>::medians(&strips, lane);
                for (medians, found) in medians.iter_mut().zip(found) {
                    medians[lane] = found;
                }
            }
            for (output, medians) in outputs.iter_mut().zip(&medians) {
                output[start..][..LANES].copy_from_slice(medians);
            }
        }
    }
}
