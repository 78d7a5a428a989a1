//! Keeps what the lookups list of a node current.

use std::time::Duration;

use futures::future::OptionFuture;
use jinni_broker::{Keeper, Standing};
use jinni_compute::LoadMeter;
use jinni_lookup::{Item, JoinManager};
use jinni_proto::{Attributes, names};
use jinni_store::Reading;
use tokio::{sync::watch, time::MissedTickBehavior};

use crate::{admin::Steward, keeping};

/// How often load and addresses are looked at.
const REFRESH: Duration = Duration::from_secs(2);

/// The parts of a node's item that change while it runs.
pub(crate) struct Description {
    pub locate: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    pub meter: Option<LoadMeter>,
    pub link: watch::Receiver<Reading>,
    pub standing: Option<watch::Receiver<Standing>>,
    pub keeper: Option<Keeper>,
    pub overrides: Attributes,
    pub steward: Option<Steward>,
}

impl Description {
    pub fn edited(&self, plain: &Item) -> Item {
        let mut item = plain.clone();
        if let Some(steward) = &self.steward {
            item.attributes = steward.publish(item.attributes);
        }
        item
    }

    pub fn refresh(&mut self, item: &mut Item) {
        item.addresses = (self.locate)();
        let main = item.addresses.first().and_then(|it| it.parse::<std::net::SocketAddr>().ok());
        item.attributes.extend(main.map(|it| (names::ADDRESS.into(), it.ip().to_string().into())));
        item.attributes.extend(self.meter.iter_mut().flat_map(LoadMeter::sample));
        let room = self.keeper.as_ref().map(keeping::room_gib);
        item.attributes.extend(room.map(|gib| (names::JOB_ROOM.into(), gib.into())));
        self.note_standing(item);
        self.note_link(item);
    }

    fn note_link(&mut self, item: &mut Item) {
        let mbit = self.link.borrow_and_update().mbit.map(|mbit| (mbit * 10.0).round() / 10.0);
        item.attributes.extend(mbit.map(|mbit| (names::BANDWIDTH.into(), mbit.into())));
        item.attributes.extend(self.overrides.clone());
    }

    fn note_standing(&mut self, item: &mut Item) {
        if let Some(standing) = &mut self.standing {
            let Standing { hosts, in_use } = *standing.borrow_and_update();
            item.attributes.insert(names::BROKER_HOSTS.into(), (hosts as i64).into());
            item.attributes.insert(names::BROKER_IN_USE.into(), in_use.into());
        }
    }

    pub async fn keep_current(&mut self, manager: &JoinManager, mut plain: Item) {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + REFRESH, REFRESH);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let standing_changed = async { self.standing.as_mut()?.changed().await.ok() };
            let edits_changed = OptionFuture::from(self.steward.as_ref().map(Steward::changed));
            tokio::select! {
                _ = ticks.tick() => self.refresh(&mut plain),
                Some(()) = standing_changed => self.note_standing(&mut plain),
                Ok(()) = self.link.changed() => self.note_link(&mut plain),
                Some(()) = edits_changed => {}
            }
            let updated =
                manager.update(|item| *item = Item { stamp: item.stamp, ..self.edited(&plain) });
            if let Err(error) = updated {
                tracing::warn!("cannot publish this node's attributes: {error}");
            }
        }
    }
}
