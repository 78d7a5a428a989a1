//! Serving a blob's pieces, those that are still on their way here included.

use std::{os::unix::fs::FileExt, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use jinni_proto::v1::{Need, Piece};
use tokio::time::timeout;

use crate::{
    Content, Error, Pin,
    cache::State,
    content::{BATCH_BYTES, wanted},
    tree::Layout,
};

/// How often a source that has nothing to send yet shows that it lives.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) fn pieces(
    pin: Pin,
    need: Need,
    compress: bool,
) -> impl Stream<Item = Result<Piece, Error>> {
    let ready = async move {
        pin.check().await?;
        let is_transient = pin.blob().is_transient;
        let tree = until(&pin, |state| state.tree.is_some() || is_transient || state.is_whole());
        let tree = tree.await.map(|()| pin.watch().borrow().tree.clone())?.filter(|_| need.tree);
        let tree = tree.map(|tree| Ok(Piece { tree: tree.to_wire(), ..Piece::default() }));
        let (layout, size) = (Layout::of(pin.blob()), pin.blob().size);
        // Opened for each piece, since a task's own copy may take the place of a partial file.
        let file = pin.clone();
        let read = move |offset, part: &mut [u8]| file.open_file()?.read_exact_at(part, offset);
        let content = Content::Reader(size, Arc::new(read));
        Ok(stream::iter(tree).chain(content.pieces(layout, batches(pin, need), compress)))
    };
    // Hashing a large blob takes a while.
    let start = stream::try_unfold(Some(ready.boxed()), |ready| async {
        let Some(mut ready) = ready else { return Ok::<_, Error>(None) };
        Ok(Some(match timeout(HEARTBEAT, &mut ready).await {
            Ok(pieces) => (Result::<_, Error>::map(pieces, StreamExt::boxed)?, None),
            Err(_) => (stream::iter([Ok(Piece::default())]).boxed(), Some(ready)),
        }))
    });
    start.try_flatten()
}

/// The wanted pieces, in runs that are here.
fn batches(pin: Pin, need: Need) -> impl Stream<Item = Result<Vec<u32>, Error>> {
    let layout = Layout::of(pin.blob());
    let most = BATCH_BYTES.div_ceil(layout.piece_bytes) as usize;
    stream::try_unfold((pin, wanted(need, layout).peekable()), move |(pin, mut rest)| async move {
        let Some(&next) = rest.peek() else { return Ok(None) };
        timeout(HEARTBEAT, until(&pin, |state| state.has(next))).await.unwrap_or(Ok(()))?;
        let state = pin.watch();
        let here = std::iter::from_fn(|| rest.next_if(|index| state.borrow().has(*index)));
        Ok(Some((here.take(most).collect(), (pin, rest))))
    })
}

/// It fails if nothing is bringing the blob any more.
async fn until(pin: &Pin, is_here: impl Fn(&State) -> bool) -> Result<(), Error> {
    let mut state = pin.watch();
    let settled = state.wait_for(|state| is_here(state) || state.suppliers == 0).await;
    settled.is_ok_and(|state| is_here(&state)).then_some(()).ok_or_else(Error::absent)
}
