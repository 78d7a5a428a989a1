//! How a blob is cut into pieces, and how one piece is checked against the blob's name.
//!
//! A piece is a subtree of the blob's BLAKE3 tree. So the name is the ordinary hash of the content,
//! and yet a piece can be checked, and passed on, before the next has come.

use std::{io, ops::Range};

use blake3::hazmat::{
    ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root,
};
use bytes::Bytes;
use jinni_proto::{BlobId, v1::Piece};

use crate::Error;

/// Each relay holds back one piece, so with this many a line of 50 hosts adds a tenth at most.
const PIECES: u64 = 512;
const PIECE_BYTES: Range<u64> = 16 << 10..1 << 20;
/// A transient blob is seldom relayed, and larger pieces are cheaper.
const TRANSIENT_PIECES: u64 = 64;
const TRANSIENT_PIECE_BYTES: Range<u64> = 256 << 10..1 << 20;

/// Where a blob's pieces lie.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    size: u64,
    pub piece_bytes: u64,
}

impl Layout {
    pub fn of(blob: BlobId) -> Self {
        match blob.is_transient {
            true => Self::cut(blob.size, TRANSIENT_PIECES, TRANSIENT_PIECE_BYTES),
            false => Self::cut(blob.size, PIECES, PIECE_BYTES),
        }
    }

    fn cut(size: u64, pieces: u64, bytes: Range<u64>) -> Self {
        let piece_bytes = (size / pieces).next_power_of_two();
        Self { size, piece_bytes: piece_bytes.clamp(bytes.start, bytes.end) }
    }

    pub fn count(self) -> u32 {
        self.size.div_ceil(self.piece_bytes) as u32
    }

    /// Empty past the last piece.
    pub fn range(self, index: u32) -> Range<u64> {
        let start = (u64::from(index) * self.piece_bytes).min(self.size);
        start..(start + self.piece_bytes).min(self.size)
    }

    pub fn length(self, index: u32) -> usize {
        let Range { start, end } = self.range(index);
        (end - start) as usize
    }

    /// The piece's entry in the tree. A lone piece is the root, so its entry is the hash itself.
    pub fn leaf(self, index: u32, data: &[u8]) -> ChainingValue {
        if self.count() == 1 {
            return blake3::hash(data).into();
        }
        let mut hasher = blake3::Hasher::new();
        hasher.set_input_offset(self.range(index).start).update(data).finalize_non_root()
    }
}

/// The chaining value of each piece of a blob.
#[derive(Clone)]
pub(crate) struct Tree(Bytes);

impl Tree {
    /// Hashes `size` bytes, whose pieces `leaf` turns into [leaves](Layout::leaf).
    pub fn grow(
        size: u64,
        mut leaf: impl FnMut(Layout, u32) -> io::Result<ChainingValue>,
    ) -> io::Result<(BlobId, Self)> {
        let layout = Layout::cut(size, PIECES, PIECE_BYTES);
        let leaves = (0..layout.count()).map(|index| leaf(layout, index));
        let tree = Self(leaves.collect::<io::Result<Vec<_>>>()?.into_flattened().into());
        Ok((BlobId { hash: tree.root(), size, is_transient: false }, tree))
    }

    pub fn from_wire(blob: BlobId, bytes: &[u8]) -> Result<Self, Error> {
        let is_whole = bytes.len() == Layout::of(blob).count() as usize * blake3::OUT_LEN;
        Some(Self(Bytes::copy_from_slice(bytes)))
            .filter(|tree| is_whole && tree.root() == blob.hash)
            .ok_or_else(|| Error::Damaged("its tree does not match its hash".into()))
    }

    pub fn to_wire(&self) -> Bytes {
        self.0.clone()
    }

    pub fn leaves(&self) -> &[ChainingValue] {
        self.0.as_chunks().0
    }

    fn root(&self) -> blake3::Hash {
        match self.leaves() {
            [] => blake3::hash(&[]),
            [only] => (*only).into(),
            leaves => {
                let [left, right] = halves(leaves);
                merge_subtrees_root(&left, &right, Mode::Hash)
            }
        }
    }
}

/// A piece's content, once it is known to be that part of that blob.
pub(crate) fn unpack(blob: BlobId, tree: Option<&Tree>, piece: Piece) -> Result<Bytes, Error> {
    let (layout, Piece { index, data, compressed, .. }) = (Layout::of(blob), piece);
    let length = layout.length(index);
    let data = match compressed {
        true => zstd::bulk::decompress(&data, length).unwrap_or_default().into(),
        false => data,
    };
    let matches = |tree: &Tree| tree.leaves()[index as usize] == layout.leaf(index, &data);
    if length > 0 && data.len() == length && (blob.is_transient || tree.is_some_and(matches)) {
        Ok(data)
    } else {
        Err(Error::Damaged(format!("piece {index} does not match its hash")))
    }
}

/// BLAKE3 gives the left side the largest power of two that leaves something for the right.
fn halves(leaves: &[ChainingValue]) -> [ChainingValue; 2] {
    let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
    [left, right].map(|side| match side {
        [only] => *only,
        side => {
            let [left, right] = halves(side);
            merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grow(content: &[u8]) -> (BlobId, Tree) {
        let leaf = |layout: Layout, index| {
            let Range { start, end } = layout.range(index);
            Ok(layout.leaf(index, &content[start as usize..end as usize]))
        };
        Tree::grow(content.len() as u64, leaf).unwrap()
    }

    #[test]
    fn the_name_is_the_ordinary_blake3_at_every_shape_of_tree() {
        let content: Vec<_> = (0..9 << 20).map(|index: u32| (index % 251) as u8).collect();
        let edges = (0..9).flat_map(|pieces| [0, 1, 1025].map(|more| (pieces << 14) + more));
        for size in edges.chain([content.len()]) {
            let (blob, tree) = grow(&content[..size]);
            assert_eq!(blob, BlobId::of(&content[..size]), "{size} bytes");
            assert!(Tree::from_wire(blob, &tree.to_wire()).is_ok());
        }
    }

    #[test]
    fn a_tree_that_is_changed_or_cut_is_refused() {
        let (blob, tree) = grow(&[7; 50_000]);
        let mut bytes = tree.to_wire().to_vec();
        assert!(Tree::from_wire(blob, &bytes[32..]).is_err());
        bytes[40] ^= 1;
        assert!(Tree::from_wire(blob, &bytes).is_err());
    }

    #[test]
    fn only_the_real_tree_and_pieces_are_accepted() {
        use prost::Message;
        let content: Vec<_> = (0..40_000).map(|index: u32| (index % 251) as u8).collect();
        let (blob, tree) = grow(&content);
        jinni_mangle::bytes(&[tree.to_wire()], 1000, |bytes| {
            Tree::from_wire(blob, bytes).inspect(|it| assert_eq!(it.0, tree.0)).is_ok()
        });
        let last = &content[2 << 14..];
        let pieces = [(last.to_vec(), false), (zstd::bulk::compress(last, 1).unwrap(), true)].map(
            |(data, compressed)| Piece {
                index: 2,
                data: data.into(),
                compressed,
                ..<_>::default()
            },
        );
        jinni_mangle::bytes(&pieces.map(|piece| piece.encode_to_vec()), 2000, |bytes| {
            let Ok(piece) = Piece::decode(bytes) else { return false };
            unpack(blob, Some(&tree), piece).inspect(|data| assert_eq!(data, last)).is_ok()
        });
    }

    #[test]
    fn mangled_spans_name_only_pieces_that_exist() {
        use jinni_proto::v1::{Need, Span};
        use prost::Message;
        let layout = Layout::cut(1 << 20, PIECES, PIECE_BYTES);
        let need = Need {
            tree: true,
            pieces: vec![Span { start: 1, end: 5 }, Span { start: 60, end: 64 }],
        };
        jinni_mangle::bytes(&[need.encode_to_vec()], 2000, |bytes| {
            let Ok(need) = Need::decode(bytes) else { return false };
            assert!(crate::content::wanted(need, layout).all(|index| layout.length(index) > 0));
            true
        });
    }
}
