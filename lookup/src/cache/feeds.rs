//! The task that keeps a watch on every connected lookup, and feeds the tracker from them.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream, stream::BoxStream};
use jinni_net::Alarm;
use jinni_proto::NodeId;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_stream::StreamMap;

use super::Shared;
use crate::{
    Discovery, LookupError, Template, Watch, WatchEvent,
    discovery::{Link, View},
};

const REWATCH_DELAY: Duration = Duration::from_secs(1);
/// How long a connected lookup that sends no snapshot can keep the cache from settling.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(2);

struct Feeds {
    template: Arc<Template>,
    shared: Arc<Shared>,
    links: BTreeMap<NodeId, Link>,
    /// `None` in a stream says that its watch failed.
    streams: StreamMap<NodeId, BoxStream<'static, Option<WatchEvent>>>,
    /// The lookups that have not answered their watches yet, and when waiting for them ends.
    awaited: HashSet<NodeId>,
    awaited_until: Option<Instant>,
    is_explored: bool,
}

pub(super) async fn run(
    discovery: Discovery,
    template: Template,
    shared: Arc<Shared>,
    settled: watch::Sender<bool>,
) {
    let mut view = discovery.view();
    let (links, streams, awaited, awaited_until, is_explored) = Default::default();
    let template = Arc::new(template);
    let mut feeds = Feeds { template, shared, links, streams, awaited, awaited_until, is_explored };
    let mut alarm = Alarm::default();
    loop {
        let deadline = feeds.on_time();
        if feeds.is_explored && feeds.awaited.is_empty() && !*settled.borrow() {
            settled.send_replace(true);
        }
        tokio::select! {
            Ok(()) = view.changed() => feeds.on_view(&view.borrow_and_update()),
            Some((lookup, event)) = feeds.streams.next() => feeds.on_event(lookup, event),
            () = feeds.shared.rescheduled.notified() => {}
            () = alarm.ring(deadline.map(Instant::into_std)) => {}
        }
    }
}

impl Feeds {
    fn on_view(&mut self, view: &View) {
        self.is_explored = view.is_explored;
        let before = std::mem::replace(&mut self.links, view.links.clone());
        for lookup in before.keys().filter(|lookup| !view.links.contains_key(lookup)) {
            self.streams.remove(lookup);
            self.on_event(*lookup, None);
        }
        // When one connection replaces another, the lookup's copies stand until the next snapshot.
        for (lookup, link) in view.links.iter().filter(|(id, it)| before.get(id) != Some(it)) {
            self.streams.insert(*lookup, feed(link.clone(), self.template.clone()));
            self.awaited.insert(*lookup);
            self.awaited_until = Some(Instant::now() + SNAPSHOT_PATIENCE);
        }
    }

    fn on_event(&mut self, lookup: NodeId, event: Option<WatchEvent>) {
        self.awaited.remove(&lookup);
        self.shared.update(|tracker, now| match event {
            Some(event) => tracker.on_event(lookup, event, now),
            None => tracker.on_lost(lookup, now),
        });
    }

    /// Returns when to call next.
    fn on_time(&mut self) -> Option<Instant> {
        self.shared.update(|tracker, now| {
            tracker.on_time(now);
            if self.awaited_until.take_if(|it| *it <= now || self.awaited.is_empty()).is_some() {
                self.awaited.clear();
            }
            tracker.next_deadline().into_iter().chain(self.awaited_until).min()
        })
    }
}

/// Watches one lookup over one connection, again and again.
struct Feed {
    link: Link,
    template: Arc<Template>,
    watch: Option<Watch>,
    last_error: Option<LookupError>,
}

fn feed(link: Link, template: Arc<Template>) -> BoxStream<'static, Option<WatchEvent>> {
    let feed = Feed { link, template, watch: None, last_error: None };
    let next = |mut feed: Feed| async {
        let event = feed.next().await.map_err(|error| feed.on_error(error)).ok();
        Some((event, feed))
    };
    stream::unfold(feed, next).boxed()
}

impl Feed {
    async fn next(&mut self) -> Result<WatchEvent, LookupError> {
        if let Some(watch) = &mut self.watch {
            return watch.next().await;
        }
        if self.last_error.is_some() {
            sleep(REWATCH_DELAY).await;
        }
        self.watch.insert(self.link.registrar.watch(&self.template).await?).next().await
    }

    fn on_error(&mut self, error: LookupError) {
        let is_passing = matches!(error, LookupError::Transport(_) | LookupError::UnknownLease);
        match is_passing || self.last_error.as_ref() == Some(&error) {
            true => tracing::debug!("cannot watch {}: {error}", self.link),
            false => tracing::warn!("cannot watch {}: {error}", self.link),
        }
        (self.watch, self.last_error) = (None, Some(error));
    }
}
