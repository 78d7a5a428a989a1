//! Following a job to its end, from one broker to the next.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use futures::executor::block_on;
use jinni::jobs::{Job, Jobs, State};
use jinni_proto::v1::{JobDetail, job_summary};

pub const POLL: Duration = Duration::from_millis(200);
/// A job whose broker is lost comes to another well within this, if its client lives.
const MOVE_PATIENCE: Duration = Duration::from_secs(30);

pub fn wait(jobs: &Jobs, mut job: Job) -> anyhow::Result<()> {
    let mut is_told = false;
    while !has_ended(&job) {
        sleep(POLL);
        let detail = refresh(jobs, &mut job, &mut { u64::MAX })?;
        if job.state() == State::Paused && !std::mem::replace(&mut is_told, true) {
            eprintln!(
                "jinni: the job is paused: {}",
                jinni_proto::escape(&detail.waiting.join("; "), &[])
            );
        }
    }
    let id = job.id.short();
    match (job.state(), job.summary.failed) {
        (State::Cancelled, _) => bail!("job {id} was cancelled"),
        (State::Broken, _) => bail!("job {id} is broken; see `jinni job {id} show`"),
        (_, 0) => Ok(()),
        (_, failed) => bail!("{failed} of job {id}'s tasks failed; see `jinni job {id} show`"),
    }
}

pub fn has_ended(job: &Job) -> bool {
    matches!(job.state(), State::Ended | State::Cancelled | State::Broken)
}

/// Asks the job's broker, or the one that it has moved to, whose output begins anew.
pub fn refresh(jobs: &Jobs, job: &mut Job, output_from: &mut u64) -> anyhow::Result<JobDetail> {
    let (deadline, mut is_told) = (Instant::now() + MOVE_PATIENCE, false);
    loop {
        let trouble = match block_on(jobs.show(job, *output_from)) {
            Ok(mut detail) => match detail.summary.take() {
                Some(summary) if summary.state() != job_summary::State::Moved => {
                    job.summary = summary;
                    return Ok(detail);
                }
                _ => anyhow::anyhow!("it has left the broker on {}", job.broker),
            },
            Err(error) => error.into(),
        };
        let is_down = matches!(trouble.downcast_ref(), Some(jinni::Error::Unreachable(_)));
        match block_on(jobs.find(&job.id.to_string())) {
            Ok(found) if found.summary.epoch > job.summary.epoch => {
                (*job, *output_from) = (found, 0);
            }
            _ if job.summary.detached && is_down => {
                if !std::mem::replace(&mut is_told, true) {
                    eprintln!("jinni: waiting for the broker to return: {trouble}");
                }
                sleep(POLL);
            }
            _ if Instant::now() < deadline => sleep(POLL),
            _ => return Err(trouble).context(format!("lost track of job {}", job.id.short())),
        }
    }
}
