//! What each broker last said of its jobs, and which brokers to ask next.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jinni::jobs::{Job, Jobs, State};
use jinni_lookup::Item;
use jinni_proto::{ServiceId, Value, names};

/// Every `jinni up` is a broker, and most have no jobs. So many of those are asked in one round,
/// and each only so often.
const IDLE_IN_A_ROUND: usize = 16;
const IDLE_PERIOD: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Brokers(BTreeMap<ServiceId, Broker>);

pub struct Broker {
    item: Arc<Item>,
    pub is_gone: bool,
    pub jobs: Vec<Job>,
    /// Why it did not answer when it was last asked.
    pub silence: Option<String>,
    asked: Option<Instant>,
}

pub fn is_unfinished(job: &Job) -> bool {
    matches!(job.state(), State::Running | State::Paused)
}

impl Broker {
    fn is_busy(&self) -> bool {
        self.item.attributes.get(names::BROKER_IN_USE) == Some(&Value::Flag(true))
            || self.jobs.iter().any(is_unfinished)
    }
}

impl Brokers {
    pub fn iter(&self) -> impl Iterator<Item = &Broker> {
        self.0.values()
    }

    /// One round. The jobs of a broker that is silent or gone stay as they were.
    pub async fn ask(&mut self, client: &Jobs, listed: Vec<(Arc<Item>, bool)>) {
        self.follow(listed).into_iter().for_each(|id| client.hang_up(id));
        let mut calls = Vec::new();
        for item in self.due(Instant::now()) {
            calls.push(async move { (item.id, client.list_at(item).await) });
        }
        let mut answers = stream::iter(calls).buffer_unordered(AT_ONCE);
        while let Some((id, answer)) = answers.next().await {
            let Some(broker) = self.0.get_mut(&id) else { continue };
            broker.silence = answer.map(|jobs| broker.jobs = jobs).err().map(|it| it.to_string());
            if !broker.is_busy() {
                client.hang_up(id);
            }
        }
    }

    /// Returns those that have gone.
    fn follow(&mut self, listed: Vec<(Arc<Item>, bool)>) -> Vec<ServiceId> {
        let mut old = std::mem::take(&mut self.0);
        for (item, is_gone) in listed {
            let (jobs, silence, asked) =
                old.remove(&item.id).map(|it| (it.jobs, it.silence, it.asked)).unwrap_or_default();
            let silence = silence.filter(|_| !is_gone);
            self.0.insert(item.id, Broker { item, is_gone, jobs, silence, asked });
        }
        old.into_keys().chain(self.iter().filter(|it| it.is_gone).map(|it| it.item.id)).collect()
    }

    fn due(&mut self, now: Instant) -> Vec<Arc<Item>> {
        let present = self.0.values_mut().filter(|broker| !broker.is_gone);
        let (mut due, mut idle): (Vec<_>, Vec<_>) = present.partition(|broker| broker.is_busy());
        idle.retain(|broker| broker.asked.is_none_or(|at| now - at >= IDLE_PERIOD));
        idle.sort_by_key(|broker| broker.asked);
        due.extend(idle.into_iter().take(IDLE_IN_A_ROUND));
        due.iter_mut().for_each(|broker| broker.asked = Some(now));
        due.iter().map(|broker| broker.item.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_round_asks_the_busy_and_a_few_idle_brokers_until_all_have_had_a_turn() {
        let broker = |in_use: bool| {
            let attributes = [(names::BROKER_IN_USE.into(), in_use.into())].into();
            Arc::new(Item { attributes, ..Item::new(ServiceId::random(), vec![]) })
        };
        let (busy, gone) = (broker(true), broker(true));
        let idle = (0..2000).map(|_| (broker(false), false));
        let mut brokers = Brokers::default();
        brokers.follow(idle.chain([(busy.clone(), false), (gone.clone(), true)]).collect());
        let (start, mut asked) = (Instant::now(), BTreeSet::new());
        for second in 0..125 {
            let due = brokers.due(start + Duration::from_secs(second));
            assert!(due.len() == IDLE_IN_A_ROUND + 1 && due.contains(&busy));
            asked.extend(due.iter().map(|item| item.id));
        }
        assert!(asked.len() == 2001 && !asked.contains(&gone.id));
    }
}
