//! The grid's jobs, and how they differ from a page's copy.

use std::collections::HashMap;

use anyhow::Context;
use jinni::{
    GridOptions,
    jobs::{Job, Jobs},
};
use jinni_proto::UserId;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::jobs::view::{detail_json, summary_json};

pub struct JobBoard {
    locators: Vec<String>,
    client: OnceCell<Jobs>,
    /// As last listed, by key.
    known: Mutex<HashMap<String, Job>>,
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
        Self { locators, client: OnceCell::new(), known: Mutex::default() }
    }

    async fn client(&self) -> anyhow::Result<&Jobs> {
        let mut options = GridOptions::default();
        options.lookups = self.locators.clone();
        Ok(self.client.get_or_try_init(|| Jobs::open(options)).await?)
    }

    /// Asks the brokers, and returns what went wrong. A silent broker's jobs stay as they were.
    pub async fn refresh(&self) -> Vec<String> {
        let answers = match async { anyhow::Ok(self.client().await?.list().await?) }.await {
            Ok(answers) => answers,
            Err(cause) => return vec![format!("{cause:#}")],
        };
        let mut known = self.known.lock();
        known.retain(|_, job| answers.unanswered.iter().any(|it| it.broker == job.broker));
        known.extend(answers.rows.into_iter().map(|job| (key(&job), job)));
        answers.unanswered.iter().map(ToString::to_string).collect()
    }

    /// Brings `shown` up to date, and returns what that took.
    pub fn changes(&self, shown: &mut Shown) -> Vec<Value> {
        let known = self.known.lock();
        let dropped = shown.extract_if(|key, _| !known.contains_key(key));
        let mut changes: Vec<_> = dropped.map(|(key, _)| json!({ "drop": key })).collect();
        for (key, job) in known.iter() {
            let mut summary = summary_json(job);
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
        self.known.lock().get(key).cloned().context("no broker has this job any more")
    }
}
