//! The cache on a real folder.

use std::os::unix::fs::{FileExt, PermissionsExt};

use bytes::Bytes;
use jinni_proto::v1::{Piece, Span};
use tempfile::TempDir;

use super::*;
use crate::{Content, Original, tree::Layout};

const PIECE: usize = 16 << 10;
const SIZE: usize = 10 * PIECE;

struct Rig {
    folder: TempDir,
    user: UserId,
    store: Store,
}

impl Rig {
    fn with_room_for(blobs: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let limits = Limits { quota: blobs * SIZE as u64, ..Limits::default() };
        let store = Store::open(folder.path().into(), limits).unwrap();
        Self { folder, user: UserId::random(), store }
    }

    fn restart(&mut self) {
        self.store = Store::open(self.folder.path().into(), self.store.0.limits).unwrap();
    }

    fn pin(&self, original: &Original) -> Pin {
        self.store.pin(self.user, original.blob())
    }

    async fn add(&self, original: &Original) -> Result<Pin, Error> {
        let pin = self.pin(original);
        if !pin.prepare().await? {
            pin.store(pieces(original, 0..10)).await?;
        }
        Ok(pin)
    }

    fn has(&self, originals: &[Original]) -> Vec<bool> {
        let path = |it: &Original| self.store.folder(self.user).join(file_name(it.blob()));
        originals.iter().map(|original| path(original).exists()).collect()
    }
}

fn content(seed: u64) -> Bytes {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.u8(..)).take(SIZE).collect()
}

fn original(seed: u64) -> Original {
    Original::hash(Content::Memory(content(seed))).unwrap()
}

/// The tree, and then these pieces.
fn pieces(original: &Original, indices: std::ops::Range<u32>) -> Vec<Piece> {
    let tree = original.tree.iter().map(|it| Piece { tree: it.to_wire(), ..Piece::default() });
    let data = |index| original.content.read(Layout::of(original.blob()).range(index)).unwrap();
    tree.chain(indices.map(|index| Piece { index, data: data(index), ..Piece::default() }))
        .collect()
}

#[tokio::test]
async fn the_blob_used_longest_ago_goes_first_and_a_pinned_one_never() {
    let (rig, blobs) = (Rig::with_room_for(3), [0, 1, 2, 3, 4].map(original));
    let _oldest = rig.add(&blobs[0]).await.unwrap();
    for index in [1, 2, 1, 3] {
        rig.add(&blobs[index]).await.unwrap();
    }
    assert_eq!(rig.has(&blobs), [true, true, false, true, false]);

    let pins = [rig.pin(&blobs[1]), rig.pin(&blobs[3])];
    let refusal = rig.add(&blobs[4]).await.err().unwrap();
    assert!(matches!(&refusal, Error::NoRoom(it) if it.contains("--cache-size")), "{refusal}");
    drop(pins);
    rig.add(&blobs[4]).await.unwrap();
    assert_eq!(rig.has(&blobs), [true, false, false, true, true]);
}

#[tokio::test]
async fn a_blob_that_could_never_fit_evicts_nothing() {
    let (rig, small) = (Rig::with_room_for(2), [original(0)]);
    rig.add(&small[0]).await.unwrap();
    let huge = BlobId { size: 3 * SIZE as u64, ..BlobId::of(b"") };
    assert!(!rig.store.could_hold(huge));
    assert!(rig.store.pin(rig.user, huge).prepare().await.is_err());
    assert_eq!(rig.has(&small), [true]);
}

#[tokio::test]
async fn blobs_outlast_a_restart_for_their_user_alone_and_transient_ones_go_with_their_pin() {
    let mut rig = Rig::with_room_for(3);
    let blobs = [original(0), Original::transient(content(1)), Original::transient(content(2))];
    rig.add(&blobs[0]).await.unwrap();
    rig.add(&blobs[1]).await.unwrap();
    std::mem::forget(rig.add(&blobs[2]).await.unwrap());
    assert_eq!(rig.has(&blobs), [true, false, true]);
    rig.restart();
    assert_eq!(rig.has(&blobs), [true, false, false]);
    assert_eq!(rig.store.stock().gained, [blobs[0].blob().to_wire().stock_number(rig.user)]);
    assert!(rig.pin(&blobs[0]).prepare().await.unwrap());
    assert!(!rig.store.pin(UserId::random(), blobs[0].blob()).is_here());
}

#[tokio::test]
async fn a_transfer_goes_on_after_a_restart_from_where_it_was() {
    let (mut rig, blob) = (Rig::with_room_for(1), original(0));
    let pin = rig.pin(&blob);
    pin.prepare().await.unwrap();
    pin.store(pieces(&blob, 0..6)).await.unwrap();
    drop(pin);
    rig.restart();

    let pin = rig.pin(&blob);
    assert!(!pin.prepare().await.unwrap());
    pin.store(pieces(&blob, 0..0)).await.unwrap();
    assert_eq!(pin.standing().1.pieces, [Span { start: 6, end: 10 }]);
    pin.store(pieces(&blob, 6..10)).await.unwrap();
    assert_eq!(fs::read(pin.path()).unwrap(), content(0));
}

#[tokio::test]
async fn damage_is_found_with_or_without_a_restart_and_costs_one_piece() {
    for restarts in [false, true] {
        let (mut rig, blob) = (Rig::with_room_for(1), original(0));
        let path = rig.add(&blob).await.unwrap().path();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        file.write_all_at(b"damage", 3 * PIECE as u64 + 5).unwrap();
        // A file system's clock may tick only every few milliseconds.
        file.set_len(SIZE as u64 + 1).unwrap();
        if restarts {
            rig.restart();
        }

        let pin = rig.pin(&blob);
        assert!(!pin.prepare().await.unwrap());
        pin.store(pieces(&blob, 0..0)).await.unwrap();
        assert_eq!(pin.standing().1.pieces, [Span { start: 3, end: 4 }]);
        pin.store(pieces(&blob, 3..4)).await.unwrap();
        assert_eq!(fs::read(pin.path()).unwrap(), content(0));
    }
}

#[tokio::test]
async fn a_wrong_piece_is_refused_and_never_counted() {
    let (rig, blob) = (Rig::with_room_for(1), original(0));
    let pin = rig.pin(&blob);
    pin.prepare().await.unwrap();
    let [tree, good] = pieces(&blob, 2..3).try_into().unwrap();
    assert!(pin.store(vec![good.clone()]).await.is_err(), "it came before its tree");
    pin.store(vec![tree]).await.unwrap();
    let wrong = [
        Piece { index: 3, ..good.clone() },
        Piece { index: u32::MAX, ..good.clone() },
        Piece { data: good.data.slice(1..), ..good.clone() },
        Piece { compressed: true, ..good },
    ];
    for piece in wrong {
        assert!(matches!(pin.store(vec![piece]).await, Err(Error::Damaged(_))));
    }
    assert_eq!(pin.standing().0, 0);
}
