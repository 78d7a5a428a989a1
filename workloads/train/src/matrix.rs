//! Dense matrices of `f32`, and their product.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    slice::{ChunksExact, ChunksExactMut},
};

/// The values in a cache line. Vector loads that straddle two lines cost twice as much.
const LINE: usize = 16;

/// A matrix, stored row after row. It dereferences to its values.
#[derive(Default)]
pub struct Matrix {
    rows: usize,
    columns: usize,
    /// Holds `rows * columns` values from `start` on.
    storage: Vec<f32>,
    start: usize,
}

/// A matrix as a factor in a product: `&matrix`, or `matrix.transposed()`.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    matrix: &'a Matrix,
    is_transposed: bool,
}

impl Matrix {
    /// A matrix of zeros.
    pub fn zeros(rows: usize, columns: usize) -> Self {
        let mut matrix = Self::default();
        matrix.reshape(rows, columns);
        matrix
    }

    /// Changes the shape, reusing the memory. The values are then arbitrary.
    pub fn reshape(&mut self, rows: usize, columns: usize) {
        let needed = rows.checked_mul(columns).and_then(|it| it.checked_add(LINE));
        let needed = needed.expect("a matrix fits in memory");
        if self.storage.len() < needed {
            self.storage = vec![0.0; needed];
            self.start = self.storage.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
        }
        (self.rows, self.columns) = (rows, columns);
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.columns)
    }

    /// The rows.
    #[inline]
    pub fn rows(&self) -> ChunksExact<'_, f32> {
        self.chunks_exact(self.columns.max(1))
    }

    /// The rows, to change.
    #[inline]
    pub fn rows_mut(&mut self) -> ChunksExactMut<'_, f32> {
        let columns = self.columns.max(1);
        self.chunks_exact_mut(columns)
    }

    /// This matrix with rows and columns exchanged. Nothing is copied.
    pub fn transposed(&self) -> Factor<'_> {
        Factor { matrix: self, is_transposed: true }
    }

    /// Becomes `left × right`. It panics if their shapes do not fit.
    pub fn set_product<'a>(&mut self, left: impl Into<Factor<'a>>, right: impl Into<Factor<'a>>) {
        let (left, right) = (left.into(), right.into());
        self.reshape(left.shape().0, right.shape().1);
        self.multiply(left, right, false);
    }

    /// Adds `left × right` to itself. It panics if the shapes do not fit.
    pub fn add_product<'a>(&mut self, left: impl Into<Factor<'a>>, right: impl Into<Factor<'a>>) {
        self.multiply(left.into(), right.into(), true);
    }

    #[allow(unsafe_code)]
    fn multiply(&mut self, left: Factor, right: Factor, adds: bool) {
        let ((rows, depth), (right_depth, columns)) = (left.shape(), right.shape());
        assert!(
            depth == right_depth && self.shape() == (rows, columns),
            "{rows}×{depth} times {right_depth}×{columns} is not {}×{}",
            self.rows,
            self.columns
        );
        let ((left_down, left_across), (right_down, right_across)) = (left.steps(), right.steps());
        let gemm = gemm_f32::gemm::f32::get_gemm_fn();
        // The library is fastest on a result stored by columns, so it is asked for the transpose:
        // rightᵀ × leftᵀ.
        // SAFETY: each pointer leads to as many values as its matrix's shape says, the steps stay
        // within those, and the shapes were just checked. `self` is borrowed mutably, so it
        // overlaps neither factor.
        #[rustfmt::skip]
        unsafe {
            gemm(
                columns, rows, depth,
                self.as_mut_ptr(), columns as isize, 1, adds,
                right.matrix.as_ptr(), right_down, right_across,
                left.matrix.as_ptr(), left_down, left_across,
                1.0, 1.0,
                false, false, false,
                gemm_common::Parallelism::None,
            );
        };
    }
}

impl Factor<'_> {
    fn shape(self) -> (usize, usize) {
        let (rows, columns) = self.matrix.shape();
        if self.is_transposed { (columns, rows) } else { (rows, columns) }
    }

    /// How far apart the values are in memory: down a column, and across a row.
    fn steps(self) -> (isize, isize) {
        let columns = self.matrix.columns as isize;
        if self.is_transposed { (1, columns) } else { (columns, 1) }
    }
}

impl<'a> From<&'a Matrix> for Factor<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        Self { matrix, is_transposed: false }
    }
}

impl Deref for Matrix {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.rows * self.columns]
    }
}

impl DerefMut for Matrix {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.rows * self.columns]
    }
}

impl Clone for Matrix {
    fn clone(&self) -> Self {
        let mut copy = Self::zeros(self.rows, self.columns);
        copy.copy_from_slice(self);
        copy
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rows()).finish()
    }
}

/// The nearest whole number, for values within ±2²². Unlike `f32::round`, it always vectorises.
#[inline(always)]
pub(crate) fn round(value: f32) -> i32 {
    // The sum has no room for a fraction, so its low bits are the whole number.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    (value + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}

/// Appends values as they are stored and sent: little-endian.
pub(crate) fn write_values(values: &[f32], bytes: &mut Vec<u8>) {
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
}

pub(crate) fn read_values(bytes: &[u8], values: &mut [f32]) {
    for (value, bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = f32::from_le_bytes(*bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_of_every_shape_match_the_definition() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [rows, depth, columns] = [(); 3].map(|()| random.usize(..70) >> random.u8(..5));
            let [left, right] = [(rows, depth), (depth, columns)].map(|(rows, columns)| {
                let is_transposed = random.bool();
                let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
                let mut matrix = Matrix::zeros(rows, columns);
                matrix.fill_with(|| f32::from(random.i8(..)));
                (matrix, is_transposed)
            });
            let [left, right] =
                [&left, &right].map(|it| Factor { matrix: &it.0, is_transposed: it.1 });
            let at = |factor: Factor, row: usize, column: usize| {
                let (down, across) = factor.steps();
                factor.matrix[row * down as usize + column * across as usize]
            };

            let mut product = Matrix::zeros(rows, columns);
            product.fill(f32::NAN);
            product.set_product(left, right);
            product.add_product(left, right);
            for (index, value) in product.iter().enumerate() {
                let term = |k| at(left, index / columns, k) * at(right, k, index % columns);
                assert_eq!(*value, 2.0 * (0..depth).map(term).sum::<f32>());
            }
        }
    }

    #[test]
    #[should_panic(expected = "2×3 times 2×3")]
    fn shapes_that_do_not_fit_are_refused() {
        Matrix::default().set_product(&Matrix::zeros(2, 3), &Matrix::zeros(2, 3));
    }
}
