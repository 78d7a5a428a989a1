//! Jobs as tables, prose and JSON.

use std::{
    io::{self, Write},
    time::Duration,
};

use jinni::jobs::{Counts, Job};
use jinni_proto::UserId;
use jinni_proto::escape;
use jinni_proto::v1::{JobDetail, JobSummary, job_summary::State};
use serde_json::{Value, json};

use crate::listing;

pub const COLUMNS: [&str; 9] =
    ["id", "state", "done", "running", "failed", "time", "from", "broker", "name"];
const NAME_CHARS: usize = 60;
const FAILURES_SHOWN: usize = 10;

fn cell(text: &str) -> String {
    let cut = text.char_indices().nth(NAME_CHARS).map(|(end, _)| format!("{}...", &text[..end]));
    escape(cut.as_deref().unwrap_or(text), &[])
}

fn state(summary: &JobSummary) -> &'static str {
    match summary.state() {
        State::Running if summary.running == 0 && summary.queued > 0 => "waiting",
        State::Running => "running",
        State::Paused => "paused",
        State::Ended if summary.failed > 0 => "failed",
        State::Ended => "done",
        State::Cancelled => "cancelled",
        State::Moved => "moved",
        State::Broken => "broken",
    }
}

fn seconds(nanos: u64) -> f64 {
    Duration::from_nanos(nanos).as_secs_f64()
}

fn span(nanos: u64) -> String {
    match Duration::from_nanos(nanos).as_secs() {
        0..10 => format!("{:.1}s", seconds(nanos)),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole @ 3600..86_400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d{:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

pub fn row(job: &Job) -> Vec<String> {
    let summary = &job.summary;
    vec![
        job.id.short(),
        state(summary).into(),
        format!("{}/{}", summary.succeeded.saturating_add(summary.failed), summary.expected),
        summary.running.to_string(),
        summary.failed.to_string(),
        span(summary.elapsed_nanos),
        cell(&summary.origin),
        job.broker.clone(),
        cell(&summary.name),
    ]
}

pub fn summary_json(job: &Job) -> Value {
    let summary = &job.summary;
    json!({
        "id": job.id.to_string(),
        "name": summary.name,
        "state": state(summary),
        "user": UserId::from_wire(&summary.user).ok().map(|user| user.to_string()),
        "origin": summary.origin,
        "broker": job.broker,
        "detached": summary.detached,
        "kept_seconds": summary.kept_nanos.map(seconds),
        "tasks": summary.expected,
        "queued": summary.queued,
        "running": summary.running,
        "succeeded": summary.succeeded,
        "failed": summary.failed,
        "age_seconds": seconds(summary.age_nanos),
        "elapsed_seconds": seconds(summary.elapsed_nanos),
        "slot_seconds": seconds(summary.busy_nanos),
    })
}

pub fn detail_json(job: &Job, detail: &JobDetail) -> Value {
    let hosts = detail.hosts.iter().map(|it| {
        json!({
            "name": it.host,
            "running": it.running,
            "succeeded": it.succeeded,
            "failed": it.failed,
            "set_aside": Some(&it.set_aside).filter(|reason| !reason.is_empty()),
        })
    });
    let failures = detail.failures.iter();
    let mut object = summary_json(job);
    object["waiting"] = json!(detail.waiting);
    object["hosts"] = hosts.collect();
    object["failures"] = failures
        .map(|it| json!({ "task": it.task, "host": it.host, "message": it.message }))
        .collect();
    object
}

pub fn print_detail(job: &Job, detail: &JobDetail) -> anyhow::Result<()> {
    let Counts { succeeded, failed, running, expected, .. } = job.counts();
    let to_come = [succeeded, failed, running].into_iter().fold(expected, u64::saturating_sub);
    let summary = &job.summary;
    field("Job", &job.id.to_string())?;
    field("Name", &summary.name)?;
    field("State", state(summary))?;
    field("From", &format!("{}, {} ago", summary.origin, span(summary.age_nanos)))?;
    let keeping = match summary.kept_nanos {
        Some(kept) => format!(", which keeps its results for {} more", span(kept)),
        None if summary.detached => ", where it is detached".into(),
        None => String::new(),
    };
    field("Broker", &format!("{}{keeping}", job.broker))?;
    let tasks =
        format!("{succeeded} succeeded, {failed} failed, {running} on hosts, {to_come} to come");
    field("Tasks", &tasks)?;
    let [elapsed, busy] = [summary.elapsed_nanos, summary.busy_nanos].map(span);
    field("Time", &format!("{elapsed}, and {busy} of slots"))?;
    let label = if matches!(summary.state(), State::Cancelled | State::Broken) {
        "Reason"
    } else {
        "Waiting"
    };
    detail.waiting.iter().try_for_each(|reason| field(label, reason))?;
    for failure in &detail.failures[detail.failures.len().saturating_sub(FAILURES_SHOWN)..] {
        let text = format!("task {} on {}: {}", failure.task, failure.host, failure.message);
        field("Failed", &text)?;
    }
    if !detail.hosts.is_empty() {
        writeln!(io::stdout())?;
    }
    let hosts = detail.hosts.iter().map(|it| {
        let counts = [it.running, it.succeeded, it.failed].map(|count| count.to_string());
        [&[cell(&it.host)], &counts[..], &[escape(&it.set_aside, &[])]].concat()
    });
    listing::print_table(&["host", "running", "succeeded", "failed", "set aside"], hosts)
}

/// Further lines are indented, so that none can pass for a field.
fn field(name: &str, text: &str) -> io::Result<()> {
    let text = escape(text.trim_end(), &['\n']).replace('\n', &format!("\n{:9}", ""));
    writeln!(io::stdout(), "{name:9}{text}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_neither_drive_the_terminal_nor_break_the_table() {
        assert_eq!(cell("a\x1b[2J\tb\n\u{9b}"), r"a\u{1b}[2J\tb\n\u{9b}");
        assert_eq!(cell(&"é".repeat(61)), "é".repeat(60) + "...");
    }
}
