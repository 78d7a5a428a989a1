//! What a send took, beside what the slowest part of its path predicts.

use std::{
    io::{self, Write},
    time::Duration,
};

use bytesize::ByteSize;
use jinni::{
    Blob,
    host::{Host, Stored},
};
use jinni_proto::names;
use jinni_store::{TELLING_BYTES, is_slower};
use serde::Serialize;

use super::source::Source;

/// Links that carried this much of their known rates need no new measuring.
const SATURATED: f64 = 0.85;

/// One host's blobs with their sizes, and when its last acknowledgement came.
pub struct Acknowledged {
    pub stored: Result<Vec<(u64, Stored)>, jinni::Error>,
    pub after: Duration,
}

#[derive(Serialize)]
pub struct Report {
    bytes: u64,
    /// Absent if the file was split.
    hash: Option<String>,
    /// What left this machine.
    emitted_bytes: u64,
    /// From the first read to the last acknowledgement.
    seconds: f64,
    predicted_seconds: f64,
    /// `seconds` over `predicted_seconds`.
    ratio: f64,
    slowest_element: String,
    hosts: Vec<Row>,
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    blocks: usize,
    /// What it now holds, and how much of that it had to be sent.
    bytes: u64,
    received_bytes: u64,
    read_seconds: f64,
    transfer_seconds: f64,
    disk_seconds: f64,
    /// When its last acknowledgement came.
    seconds: f64,
    mbit: f64,
    link_mbit: Option<f64>,
    error: Option<String>,
}

impl Report {
    pub async fn new(
        source: &Source,
        whole: Option<&Blob>,
        hosts: &[Host],
        acknowledged: Vec<Acknowledged>,
    ) -> Self {
        let blobs = acknowledged.iter().flat_map(|it| it.stored.iter().flatten());
        let emitted_bytes = blobs.map(|(_, stored)| stored.emitted).sum();
        let mut rows: Vec<_> = hosts.iter().zip(&acknowledged).map(Row::new).collect();
        let seconds = rows.iter().map(|row| row.seconds).fold(0.0, f64::max);

        // One copy of what any host lacks must leave the sender, and all of it if the hosts differ.
        let combine = |all: f64, one: f64| if whole.is_some() { all.max(one) } else { all + one };
        let leaving = rows.iter().map(|row| row.received_bytes as f64).fold(0.0, combine);
        let known = rows.iter().map(|row| row.link_mbit.unwrap_or(f64::INFINITY));
        let (mut sender_mbit, achieved) = (known.fold(0.0, combine), leaving * 8e-6 / seconds);
        if achieved < SATURATED * sender_mbit && emitted_bytes >= TELLING_BYTES {
            sender_mbit = remeasure(hosts, &mut rows).await.unwrap_or(sender_mbit).max(achieved);
        }

        let mut elements = vec![
            (source.read_time().as_secs_f64(), "reading".to_owned()),
            (leaving * 8e-6 / sender_mbit, "the sender's link".to_owned()),
        ];
        for Row { name, received_bytes, link_mbit, disk_seconds, .. } in &rows {
            let crossing = link_mbit.map_or(0.0, |mbit| *received_bytes as f64 * 8e-6 / mbit);
            elements.push((crossing, format!("the link of {name}")));
            elements.push((*disk_seconds, format!("the disk of {name}")));
        }
        let slowest = elements.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
        let (predicted_seconds, slowest_element) = slowest.unwrap_or_default();
        Self {
            bytes: source.size(),
            hash: whole.map(Blob::hash),
            emitted_bytes,
            seconds,
            predicted_seconds,
            ratio: seconds / predicted_seconds,
            slowest_element,
            hosts: rows,
        }
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let size = |bytes| ByteSize(bytes).display().si();
        let cells = |row: &Row| {
            let times = [row.read_seconds, row.transfer_seconds, row.disk_seconds, row.seconds];
            let mut cells = vec![row.name.clone(), row.blocks.to_string()];
            cells.extend([row.bytes, row.received_bytes].map(|bytes| size(bytes).to_string()));
            cells.extend(times.map(|seconds| format!("{seconds:.3} s")));
            cells.push(row.error.as_ref().map_or(format!("{:.1}", row.mbit), |_| "failed".into()));
            cells
        };
        let columns =
            ["host", "blocks", "holds", "received", "read", "transfer", "disk", "done", "Mbit/s"];
        crate::listing::print_table(&columns, self.hosts.iter().map(cells))?;
        let Self { seconds, predicted_seconds, ratio, slowest_element, .. } = self;
        writeln!(
            io::stdout(),
            "\n{} in {seconds:.3} s, from the first read to the last acknowledgement; {} left this machine.",
            size(self.bytes),
            size(self.emitted_bytes)
        )?;
        Ok(writeln!(
            io::stdout(),
            "The slowest element, {slowest_element}, predicts {predicted_seconds:.3} s: a ratio of {ratio:.2}."
        )?)
    }

    pub fn errors(&self) -> Vec<&str> {
        self.hosts.iter().filter_map(|row| row.error.as_deref()).collect()
    }
}

/// Times the paths to the hosts that finished first and last. Returns the better, as the sender's.
async fn remeasure(hosts: &[Host], rows: &mut [Row]) -> Option<f64> {
    let mut order: Vec<_> = (0..rows.len()).filter(|it| rows[*it].received_bytes > 0).collect();
    order.sort_by(|a, b| rows[*a].seconds.total_cmp(&rows[*b].seconds));
    let (first, last) = (*order.first()?, *order.last()?);
    let best = hosts[first].measure_bandwidth_mbit().await.ok()?;
    if is_slower(rows[last].mbit, rows[first].mbit) {
        let worst = hosts[last].measure_bandwidth_mbit().await.ok()?;
        rows[last].link_mbit =
            Some(worst).filter(|it| is_slower(*it, best)).or(rows[last].link_mbit);
    }
    Some(best)
}

impl Row {
    fn new((host, Acknowledged { stored, after }): (&Host, &Acknowledged)) -> Self {
        let mut row =
            Self { name: host.name().into(), seconds: after.as_secs_f64(), ..<_>::default() };
        row.error = stored.as_ref().err().map(ToString::to_string);
        for (size, stored) in stored.iter().flatten() {
            row.blocks += 1;
            row.bytes += size;
            row.received_bytes += stored.received;
            row.read_seconds += stored.read.as_secs_f64();
            row.transfer_seconds += stored.transfer.as_secs_f64();
            row.disk_seconds += stored.disk.as_secs_f64();
        }
        // Blocks overlap, so their times can add up to more than has passed.
        row.transfer_seconds = row.transfer_seconds.min(row.seconds);
        row.disk_seconds = row.disk_seconds.min(row.seconds);
        if row.transfer_seconds > 0.0 {
            row.mbit = row.received_bytes as f64 * 8e-6 / row.transfer_seconds;
        }
        row.link_mbit = host.info().number(names::BANDWIDTH).map(|mbit| mbit.max(row.mbit));
        row
    }
}
