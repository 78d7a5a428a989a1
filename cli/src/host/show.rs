//! `jinni host NAME show`, for people.

use std::io::{self, Write};

use bytesize::ByteSize;
use jinni_lookup::Item;
use jinni_proto::{Value, names};

use super::view::{HostView, TaskView, TransferView};
use crate::listing::{print_table, printable};

pub fn print(host: &Item, view: &HostView) -> anyhow::Result<()> {
    let HostView { state, slots, busy_slots, version, .. } = view;
    let value = |name| view.attributes.get(name).map_or("?".into(), Value::to_string);
    let peak = view.history.iter().map(|sample| sample.load).fold(0.0, f32::max);
    let span = view.history.first().map_or(0.0, |sample| sample.age_seconds);
    let [cached, quota, received, sent] =
        [view.cache_bytes, view.cache_quota, view.received_bytes, view.sent_bytes].map(ByteSize);
    let [load, cores, free, memory] =
        [names::LOAD, names::CORES, names::FREE_MEMORY, names::MEMORY].map(value);
    let link = view.attributes.get(names::BANDWIDTH);
    let link = link.map_or("not measured".into(), |mbit| format!("{mbit} Mbit/s"));
    let lines = [
        format!("{} is {state}, with {busy_slots} of {slots} slots busy", host.name()),
        format!("  id      {}", host.id),
        format!("  up      {}, with Jinni {version}", lasting(view.uptime_seconds)),
        format!("  load    {load} of {cores} cores; at most {peak} in the last {}", lasting(span)),
        format!("  memory  {free} of {memory} GiB free"),
        format!("  link    {link}; {received} received, {sent} sent"),
        format!("  cache   {cached} of {quota}"),
    ];
    for line in lines {
        writeln!(io::stdout(), "{}", printable(&line))?;
    }
    let attribute = |(name, value): (&String, &Value)| {
        let note = match view.edits.get(name) {
            Some(Some(replaced)) => format!("  (edited; otherwise {replaced})"),
            Some(None) => "  (edited)".into(),
            None => String::new(),
        };
        vec![name.clone(), format!("{value}{note}")]
    };
    section(&["attribute", "value"], view.attributes.iter().map(attribute))?;
    section(&["job", "task", "user", "slots", "running for"], view.running.iter().map(task))?;
    section(&["transfer", "node", "size", "moved", "time"], view.transfers.iter().map(transfer))
}

fn section(
    columns: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) -> anyhow::Result<()> {
    if rows.len() > 0 {
        writeln!(io::stdout())?;
    }
    print_table(columns, rows)
}

fn task(task: &TaskView) -> Vec<String> {
    let (job, user) = (short(&task.job), short(&task.user));
    vec![job, task.task.to_string(), user, task.slots.to_string(), lasting(task.seconds)]
}

fn transfer(transfer: &TransferView) -> Vec<String> {
    let verb = match (transfer.outgoing, transfer.ended) {
        (true, true) => "sent to",
        (true, false) => "sending to",
        (false, true) => "received from",
        (false, false) => "receiving from",
    };
    let [size, moved] = [transfer.size, transfer.bytes].map(|bytes| ByteSize(bytes).to_string());
    vec![verb.into(), short(&transfer.peer), size, moved, lasting(transfer.seconds)]
}

fn short(id: &Option<String>) -> String {
    format!("{:.8}", id.as_deref().unwrap_or("-"))
}

fn lasting(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.1} s"),
        _ => indicatif::HumanDuration(std::time::Duration::from_secs(seconds as u64)).to_string(),
    }
}
