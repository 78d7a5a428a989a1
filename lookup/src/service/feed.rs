//! The lookup's side of one watch stream.

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use jinni_proto::v1::{self, watch_frame::Frame};
use tokio::sync::watch;
use tonic::Status;

use super::{
    follower::{Follower, News},
    pages,
};

struct Feed {
    follower: Follower,
    referrals: Option<watch::Receiver<v1::Referrals>>,
    epoch: u64,
    changes_sent: u64,
}

/// The frames of a watch. They are made only as fast as the watcher's connection takes them.
pub(super) fn frames(
    follower: Follower,
    lease: v1::LeaseGrant,
    mut referrals: Option<watch::Receiver<v1::Referrals>>,
    epoch: u64,
) -> impl Stream<Item = Result<v1::WatchFrame, Status>> {
    let current = referrals.as_mut().map(|it| Frame::Referrals(it.borrow_and_update().clone()));
    let ended = follower.ended.clone().cancelled_owned();
    let feed = Feed { follower, referrals, epoch, changes_sent: 0 };
    let news = stream::unfold(feed, |mut feed| async { Some((feed.next().await, feed)) });
    stream::iter([Frame::Lease(lease)].into_iter().chain(current))
        .chain(news.flat_map(stream::iter))
        .map(|frame| Ok(v1::WatchFrame { frame: Some(frame) }))
        .take_until(ended)
        .chain(stream::once(async { Err(Status::not_found("the watch's lease has ended")) }))
}

impl Feed {
    async fn next(&mut self) -> Vec<Frame> {
        tokio::select! {
            () = self.follower.wait() => {}
            Some(referrals) = next_referrals(&mut self.referrals) => {
                return vec![Frame::Referrals(referrals)];
            }
        }
        match self.follower.read().await {
            News::Snapshot(records) => {
                let page = |(items, last)| v1::SnapshotPage { items, last, epoch: self.epoch };
                let items = records.iter().map(|record| record.encoded.clone());
                pages(items, Bytes::len).map(page).map(Frame::Snapshot).collect()
            }
            News::Changes(changes) if changes.is_empty() => Vec::new(),
            News::Changes(changes) => {
                let first = self.changes_sent;
                self.changes_sent += changes.len() as u64;
                vec![Frame::Changes(v1::ItemChanges { first, changes })]
            }
        }
    }
}

async fn next_referrals(all: &mut Option<watch::Receiver<v1::Referrals>>) -> Option<v1::Referrals> {
    let all = all.as_mut()?;
    all.changed().await.ok()?;
    Some(all.borrow_and_update().clone())
}
