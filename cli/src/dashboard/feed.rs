//! One page's stream of changes. The next is worked out only when the last has been taken, so a
//! slow page gets fewer, and nothing queues for it.

use std::{sync::Arc, time::Duration};

use futures::{Stream, stream};
use serde_json::{Value, json};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

use super::{Console, jobs, roll};

const ITEM_PERIOD: Duration = Duration::from_millis(500);
const JOB_PERIOD: Duration = Duration::from_secs(1);
/// Long enough for a first picture, so that a page does not open on an empty grid.
const SETTLING: Duration = Duration::from_secs(2);

pub fn of(console: Arc<Console>) -> impl Stream<Item = Value> {
    stream::select(items(console.clone()), jobs(console))
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// It speaks even when nothing has changed, so that a page can tell that its server lives.
fn items(console: Arc<Console>) -> impl Stream<Item = Value> {
    let start = (console, ticks(ITEM_PERIOD), None::<roll::Entries>);
    stream::unfold(start, async |(console, mut ticks, shown)| {
        if shown.is_none() {
            let _ = timeout(SETTLING, console.roll.settled()).await;
        }
        ticks.tick().await;
        let mut shown = shown.unwrap_or_default();
        let lost = console.discovery.first_lookup(Duration::ZERO).await.err();
        let message = json!({
            "grid": console.discovery.dialer().identity().grid().short(),
            "lost": lost.map(|cause| cause.to_string()),
            "items": console.roll.changes(&mut shown),
        });
        Some((message, (console, ticks, Some(shown))))
    })
}

fn jobs(console: Arc<Console>) -> impl Stream<Item = Value> {
    let start = (console, ticks(JOB_PERIOD), jobs::Shown::new());
    stream::unfold(start, async |(console, mut ticks, mut shown)| {
        ticks.tick().await;
        let _ = timeout(SETTLING, console.roll.settled()).await;
        let troubles = console.jobs.refresh(&console.roll).await;
        let message = json!({ "troubles": troubles, "jobs": console.jobs.changes(&mut shown) });
        Some((message, (console, ticks, shown)))
    })
}
