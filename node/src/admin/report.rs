//! What a host says of itself.

use std::{cmp::Reverse, time::Duration};

use jinni_compute::RunningTask;
use jinni_proto::{
    JobId, VERSION, Value, names,
    v1::{AttributeEdit, HostReport, LoadSample, StartedTask},
};
use tokio::time::Instant;

use super::{State, Steward};

const HISTORY: Duration = Duration::from_secs(600);
/// Attributes are also published between the load meter's samples.
const SAMPLE_GAP: Duration = Duration::from_millis(1500);
const TASKS_LISTED: usize = 500;

pub(super) struct Sample {
    at: Instant,
    load: f32,
    free_memory_gib: f32,
}

impl State {
    pub(super) fn remember_load(&mut self) {
        if self.history.back().is_some_and(|last| last.at.elapsed() < SAMPLE_GAP) {
            return;
        }
        let [load, free_memory_gib] = [names::LOAD, names::FREE_MEMORY]
            .map(|name| self.plain.get(name).and_then(Value::as_number).unwrap_or(0.0) as f32);
        while self.history.pop_front_if(|first| first.at.elapsed() > HISTORY).is_some() {}
        self.history.push_back(Sample { at: Instant::now(), load, free_memory_gib });
    }
}

impl Steward {
    pub async fn report(&self, in_full: bool) -> HostReport {
        let mut running = self.0.compute.survey().await.running;
        let (cache_bytes, cache_quota) = self.0.compute.store().usage();
        let state = self.0.state.lock();
        let brief = HostReport {
            state: state.state().into(),
            slots: state.slots(),
            busy_slots: running.iter().map(|task| task.slots as u32).sum(),
            tasks: running.len() as u32,
            traffic: Some(self.0.traffic.report()),
            cache_bytes,
            cache_quota,
            uptime_nanos: self.0.started.elapsed().as_nanos() as u64,
            version: VERSION.into(),
            ..HostReport::default()
        };
        if !in_full {
            return brief;
        }
        running.sort_by_key(|task| Reverse(task.elapsed));
        let edit = |name: &String| AttributeEdit {
            name: name.clone(),
            replaces: state.plain.get(name).cloned().map(Value::into_wire),
        };
        let sample = |it: &Sample| LoadSample {
            age_millis: it.at.elapsed().as_millis() as u32,
            load: it.load,
            free_memory_gib: it.free_memory_gib,
        };
        let attributes = state.attributes().into_iter();
        HostReport {
            attributes: attributes.map(|(name, value)| (name, value.into_wire())).collect(),
            edits: state.edits.attributes.keys().map(edit).collect(),
            running: running.iter().take(TASKS_LISTED).map(started).collect(),
            history: state.history.iter().map(sample).collect(),
            ..brief
        }
    }
}

fn started(task: &RunningTask) -> StartedTask {
    StartedTask {
        job: task.job.map(JobId::to_wire).unwrap_or_default(),
        user: task.user.to_wire(),
        task: task.task,
        elapsed_nanos: task.elapsed.as_nanos() as u64,
        slots: task.slots as u32,
        command: task.is_command,
    }
}
