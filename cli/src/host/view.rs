//! A host's report, as `jinni host NAME show --json` and the dashboard spell it.

use jinni_proto::{
    Attributes, JobId, NodeId, UserId, Value,
    v1::{HostReport, LoadSample, StartedTask, TransferReport},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct HostView {
    pub state: &'static str,
    pub slots: u32,
    pub busy_slots: u32,
    pub tasks: u32,
    pub attributes: Attributes,
    /// What each edited attribute would otherwise be.
    pub edits: std::collections::BTreeMap<String, Option<Value>>,
    pub running: Vec<TaskView>,
    pub history: Vec<SampleView>,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub transfers: Vec<TransferView>,
    pub cache_bytes: u64,
    pub cache_quota: u64,
    pub uptime_seconds: f64,
    pub version: String,
    /// What is amiss with the change that has just been made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize)]
pub struct TaskView {
    pub job: Option<String>,
    pub user: Option<String>,
    pub task: u64,
    pub seconds: f64,
    pub slots: u32,
    pub command: bool,
}

#[derive(Serialize)]
pub struct SampleView {
    pub age_seconds: f64,
    pub load: f32,
    pub free_memory_gib: f32,
}

#[derive(Serialize)]
pub struct TransferView {
    pub outgoing: bool,
    pub peer: Option<String>,
    pub size: u64,
    pub bytes: u64,
    pub age_seconds: f64,
    pub seconds: f64,
    pub ended: bool,
}

/// To the microsecond.
fn seconds(nanos: u64) -> f64 {
    (nanos / 1000) as f64 / 1e6
}

impl From<HostReport> for HostView {
    fn from(report: HostReport) -> Self {
        let state = report.state().word();
        let traffic = report.traffic.unwrap_or_default();
        let attributes = report.attributes.into_iter();
        let edits = report.edits.into_iter();
        Self {
            state,
            slots: report.slots,
            busy_slots: report.busy_slots,
            tasks: report.tasks,
            attributes: attributes.filter_map(|it| Some((it.0, Value::from_wire(it.1)?))).collect(),
            edits: edits.map(|it| (it.name, it.replaces.and_then(Value::from_wire))).collect(),
            running: report.running.into_iter().map(Into::into).collect(),
            history: report.history.into_iter().map(Into::into).collect(),
            received_bytes: traffic.received_bytes,
            sent_bytes: traffic.sent_bytes,
            transfers: traffic.transfers.into_iter().map(Into::into).collect(),
            cache_bytes: report.cache_bytes,
            cache_quota: report.cache_quota,
            uptime_seconds: seconds(report.uptime_nanos),
            version: report.version,
            warning: None,
        }
    }
}

impl From<StartedTask> for TaskView {
    fn from(task: StartedTask) -> Self {
        Self {
            job: JobId::from_wire(&task.job).ok().map(|id| id.to_string()),
            user: UserId::from_wire(&task.user).ok().map(|id| id.to_string()),
            task: task.task,
            seconds: seconds(task.elapsed_nanos),
            slots: task.slots,
            command: task.command,
        }
    }
}

impl From<LoadSample> for SampleView {
    fn from(LoadSample { age_millis, load, free_memory_gib }: LoadSample) -> Self {
        Self { age_seconds: f64::from(age_millis) / 1e3, load, free_memory_gib }
    }
}

impl From<TransferReport> for TransferView {
    fn from(transfer: TransferReport) -> Self {
        Self {
            outgoing: transfer.outgoing,
            peer: NodeId::from_wire(&transfer.peer).ok().map(|id| id.to_string()),
            size: transfer.size,
            bytes: transfer.bytes,
            age_seconds: seconds(transfer.age_nanos),
            seconds: seconds(transfer.elapsed_nanos),
            ended: transfer.ended,
        }
    }
}
