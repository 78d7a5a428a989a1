//! The hosts whose ffmpeg has the encoder.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jinni::{Grid, host::HostInfo};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{Library, task::Survey};
use crate::JobError;

/// How often hosts that have come meanwhile are asked.
const ROLL_CALL: Duration = Duration::from_secs(5);
/// A chunk can go only to hosts that have answered by the time that it is sent. A busy one may not.
const PATIENCE: Duration = Duration::from_secs(2);
/// A host that fails this many chunks gets no more, while others remain.
const MOST_FAILURES: u32 = 2;
const EXCUSES_SHOWN: usize = 8;

type Answer = (HostInfo, Result<Vec<String>, String>);

pub struct Roster {
    grid: Grid,
    library: Library,
    pixel_format: Option<String>,
    /// The slots that a chunk takes, if every host has so many.
    cores: u32,
    /// By id, every host that has been asked.
    hosts: Mutex<BTreeMap<String, Standing>>,
    /// The grid, narrowed to the hosts that are able.
    view: Mutex<Grid>,
}

#[derive(Default)]
struct Standing {
    /// Known once it has answered that it can.
    able: Option<HostInfo>,
    failures: u32,
}

/// The questions that are out.
pub struct Enquiries {
    pub answers: FuturesUnordered<BoxFuture<'static, Answer>>,
    due: Instant,
}

impl Roster {
    /// Returns once a host can encode, and the others have had a moment to answer. `tell` hears of
    /// those that are left out meanwhile.
    pub async fn call(
        grid: &Grid,
        library: Library,
        pixel_format: Option<String>,
        cores: u32,
        tell: impl FnMut(String),
    ) -> Result<(Arc<Self>, Enquiries), JobError> {
        let (hosts, view) = (Mutex::default(), Mutex::new(grid.clone()));
        let roster = Self { grid: grid.clone(), library, pixel_format, cores, hosts, view };
        let mut enquiries = Enquiries { answers: FuturesUnordered::new(), due: Instant::now() };
        while roster.ask_newcomers(&mut enquiries).await? == 0 {
            // This waits for a host, and says why, as for any other work.
            let _ = grid.submit(Survey(library.name().into())).await?;
            enquiries.due = Instant::now();
        }
        let (mut excuses, mut deadline) = (Vec::new(), None);
        while let Some(answer) = match deadline {
            Some(deadline) => timeout_at(deadline, enquiries.answers.next()).await.ok().flatten(),
            None => enquiries.answers.next().await,
        } {
            match roster.hear(answer) {
                Ok(()) => deadline = deadline.or(Some(Instant::now() + PATIENCE)),
                Err(excuse) => excuses.push(excuse),
            }
        }
        if deadline.is_some() {
            excuses.into_iter().for_each(tell);
            return Ok((Arc::new(roster), enquiries));
        }
        excuses.sort();
        excuses.truncate(EXCUSES_SHOWN);
        Err(JobError::NoEncoder { encoder: library.name(), excuses: excuses.join("\n  ") })
    }

    /// Returns how many were asked.
    pub async fn ask_newcomers(&self, enquiries: &mut Enquiries) -> Result<usize, JobError> {
        if Instant::now() < enquiries.due {
            return Ok(0);
        }
        enquiries.due = Instant::now() + ROLL_CALL;
        let mut hosts = self.grid.hosts().await?;
        hosts.retain(|host| !self.hosts.lock().contains_key(&host.info().id()));
        for host in &hosts {
            let info = host.info().clone();
            self.hosts.lock().insert(info.id(), Standing::default());
            // Chunks that are queued must not hold it up.
            let answer = host.priority(1).submit(Survey(self.library.name().into()));
            let answer = answer.map(|it| (info, it.unwrap_or_else(|cause| Err(cause.to_string()))));
            enquiries.answers.push(answer.boxed());
        }
        Ok(hosts.len())
    }

    /// The error names the host, and why it is left out.
    pub fn hear(&self, (host, formats): Answer) -> Result<(), String> {
        let formats = formats.map_err(|excuse| format!("{}: {excuse}", host.name()))?;
        if let Some(format) = self.pixel_format.as_ref().filter(|it| !formats.contains(it)) {
            return Err(format!(
                "{}: its encoder cannot keep the pixel format {format}; \
                 to convert, end the command with `-- -pix_fmt yuv420p`",
                host.name()
            ));
        }
        self.hosts.lock().insert(host.id(), Standing { able: Some(host), failures: 0 });
        *self.view.lock() = self.narrowed(&[]);
        Ok(())
    }

    pub fn blame(&self, name: &str) {
        for host in self.hosts.lock().values_mut() {
            host.failures += u32::from(host.able.as_ref().is_some_and(|it| it.name() == name));
        }
        *self.view.lock() = self.narrowed(&[]);
    }

    /// Where a chunk may go that has failed on the hosts with these names.
    pub fn view(&self, failed_on: &[String]) -> Grid {
        if failed_on.is_empty() { self.view.lock().clone() } else { self.narrowed(failed_on) }
    }

    /// How many chunks can be encoded at once.
    pub fn slots(&self) -> usize {
        self.hosts.lock().values().filter_map(|it| it.able.as_ref()).map(HostInfo::slots).sum()
    }

    fn narrowed(&self, failed_on: &[String]) -> Grid {
        let hosts = self.hosts.lock();
        let able = hosts.iter().filter_map(|(id, host)| {
            let name = host.able.as_ref()?.name();
            Some((id, (failed_on.iter().any(|it| it == name), host.failures >= MOST_FAILURES)))
        });
        let least_doubt = able.clone().map(|(_, doubt)| doubt).min();
        let ids: Vec<_> =
            able.filter(|it| Some(it.1) == least_doubt).map(|it| it.0.clone()).collect();
        let slots = ids.iter().filter_map(|id| Some(hosts[id].able.as_ref()?.slots() as u32));
        let cores = slots.fold(self.cores, u32::min).max(1);
        self.grid.cores(cores).on_hosts(move |host| ids.contains(&host.id()))
    }
}
