//! The grid's jobs, and how they differ from a page's copy.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use jinni::{
    GridOptions,
    jobs::{Job, Jobs},
};
use jinni_proto::UserId;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    brokers::{Brokers, is_unfinished},
    roll::Roll,
};
use crate::jobs::view::{detail_json, summary_json};

/// Pages share a round of asking. This is a little under the time between one page's requests.
const FRESH_FOR: Duration = Duration::from_millis(900);
const TROUBLES_SHOWN: usize = 5;

pub struct JobBoard {
    locators: Vec<String>,
    client: OnceCell<Jobs>,
    round: tokio::sync::Mutex<Round>,
    /// As last listed, by key.
    known: Mutex<HashMap<String, Known>>,
}

#[derive(Default)]
struct Round {
    began: Option<Instant>,
    brokers: Brokers,
    troubles: Vec<String>,
}

struct Known {
    job: Job,
    is_broker_gone: bool,
}

impl Known {
    fn is_lost(&self) -> bool {
        self.is_broker_gone && is_unfinished(&self.job)
    }
}

/// A page's jobs, by key.
pub type Shown = HashMap<String, Value>;

/// A client chooses its job's id, so that is unique only among one user's jobs.
fn key(job: &Job) -> String {
    let user = UserId::from_wire(&job.summary.user).map(|user| user.to_string());
    format!("{}.{}", job.id, user.unwrap_or_default())
}

impl JobBoard {
    pub fn new(locators: Vec<String>) -> Self {
        Self { locators, client: OnceCell::new(), round: <_>::default(), known: Mutex::default() }
    }

    async fn client(&self) -> anyhow::Result<&Jobs> {
        let mut options = GridOptions::default();
        options.lookups = self.locators.clone();
        Ok(self.client.get_or_try_init(|| Jobs::open(options)).await?)
    }

    /// Asks the brokers, unless another page just has, and returns what is wrong.
    pub async fn refresh(&self, roll: &Roll) -> Vec<String> {
        let client = match self.client().await {
            Ok(client) => client,
            Err(cause) => return vec![format!("{cause:#}")],
        };
        let mut round = self.round.lock().await;
        if round.began.is_none_or(|at| at.elapsed() >= FRESH_FOR) {
            round.began = Some(Instant::now());
            round.brokers.ask(client, roll.brokers()).await;
            let known = gather(&round.brokers);
            round.troubles = troubles(&round.brokers, &known);
            *self.known.lock() = known;
        }
        round.troubles.clone()
    }

    /// Brings `shown` up to date, and returns what that took.
    pub fn changes(&self, shown: &mut Shown) -> Vec<Value> {
        let known = self.known.lock();
        let dropped = shown.extract_if(|key, _| !known.contains_key(key));
        let mut changes: Vec<_> = dropped.map(|(key, _)| json!({ "drop": key })).collect();
        for (key, known) in known.iter() {
            let mut summary = summary_json(&known.job);
            if known.is_lost() {
                summary["state"] = "lost".into();
            }
            // Growing older is no change.
            let age = summary["age_seconds"].take();
            if shown.insert(key.clone(), summary.clone()).is_none_or(|old| old != summary) {
                (summary["age_seconds"], summary["key"]) = (age, key.as_str().into());
                changes.push(json!({ "put": summary }));
            }
        }
        changes
    }

    pub async fn detail(&self, key: &str) -> anyhow::Result<Value> {
        let mut job = self.job(key)?;
        let mut detail = self.client().await?.show(&job, 0).await?;
        job.summary = detail.summary.take().unwrap_or(job.summary);
        let stints = detail.timeline.iter().map(|it| {
            let [start, end] = [it.start_nanos, it.end_nanos].map(|nanos| nanos as f64 / 1e9);
            json!([it.host, start, end, it.succeeded, it.failed])
        });
        let mut object = detail_json(&job, &detail);
        object["timeline"] = stints.collect();
        object["output"] = String::from_utf8_lossy(&detail.output).into();
        object["output_offset"] = detail.output_offset.into();
        Ok(object)
    }

    /// Returns whether it was running.
    pub async fn cancel(&self, key: &str) -> anyhow::Result<bool> {
        Ok(self.client().await?.cancel(&self.job(key)?).await?)
    }

    fn job(&self, key: &str) -> anyhow::Result<Job> {
        let known = self.known.lock();
        let Known { job, is_broker_gone } =
            known.get(key).context("no broker has this job any more")?;
        ensure!(!is_broker_gone, "its broker, on {}, has left the grid", job.broker);
        Ok(job.clone())
    }
}

/// A job that has moved is known to each broker that it has been on, and the latest counts.
fn gather(brokers: &Brokers) -> HashMap<String, Known> {
    let mut reports = Vec::new();
    for broker in brokers.iter() {
        let known = |job: &Job| Known { job: job.clone(), is_broker_gone: broker.is_gone };
        reports.extend(broker.jobs.iter().map(known));
    }
    reports.sort_by_key(|it| (it.job.summary.epoch, !it.is_broker_gone));
    let mut known: HashMap<_, _> = reports.into_iter().map(|it| (key(&it.job), it)).collect();
    known.retain(|_, it| !it.job.is_empty());
    known
}

fn troubles(brokers: &Brokers, known: &HashMap<String, Known>) -> Vec<String> {
    let gone =
        BTreeSet::from_iter(known.values().filter(|it| it.is_lost()).map(|it| &it.job.broker));
    let losses =
        gone.iter().map(|name| format!("the broker on {name} has left with unfinished jobs"));
    let mut lines =
        Vec::from_iter(losses.chain(brokers.iter().filter_map(|it| it.silence.clone())));
    if lines.len() > TROUBLES_SHOWN {
        let rest = lines.split_off(TROUBLES_SHOWN).len();
        lines.push(format!("and {rest} more"));
    }
    lines
}
