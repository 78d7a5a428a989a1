//! A job whose tasks run until the test lets them finish, so that a fault always lands mid-job.

use std::{collections::BTreeSet, fs};

use jinni_testbed::{Machine, Process, wait_for, wait_until};
use tempfile::TempDir;

use crate::office::probe;

/// Enough to occupy every host of any test here, with more tasks queued.
const TASKS: u32 = 12;

pub struct HeldJob {
    pub client: Process,
    board: TempDir,
}

/// One run of one task.
#[derive(Debug)]
pub struct Attempt {
    pub index: u32,
    pub host: String,
    pid: u32,
}

impl HeldJob {
    pub fn start(client: &Machine) -> Self {
        Self::start_with(client, &[])
    }

    pub fn start_with(client: &Machine, options: &[&str]) -> Self {
        // The LAN removes it, once no task can be looking.
        let mut board = TempDir::new_in(client.folder()).unwrap();
        board.disable_cleanup(true);
        fs::write(board.path().join("starts"), "").unwrap();
        let job = ["hold", board.path().to_str().unwrap(), &TASKS.to_string()];
        Self { client: probe(client, &[&job, options].concat()), board }
    }

    /// Every attempt that has started, whether or not it finished.
    pub fn attempts(&self) -> Vec<Attempt> {
        parse(&fs::read_to_string(self.board.path().join("starts")).unwrap())
    }

    /// Waits until a task has started on `host`.
    #[track_caller]
    pub fn wait_for_task_on(&self, host: &str) -> Attempt {
        wait_for(&format!("a task to start on {host}"), || {
            assert!(self.client.is_running(), "the client ended before a task started on {host}");
            self.attempts().into_iter().find(|attempt| attempt.host == host)
        })
    }

    #[track_caller]
    pub fn wait_for_tasks_on(&self, hosts: &[&str]) {
        for host in hosts {
            self.wait_for_task_on(host);
        }
    }

    /// Lets every task finish.
    pub fn release(&self) {
        fs::write(self.board.path().join("open"), "").unwrap();
    }

    /// Lets every task finish, and returns the attempts whose results arrived: one for each task.
    #[track_caller]
    pub fn finish(&self) -> Vec<Attempt> {
        self.release();
        let mut results = parse(&self.client.succeed().stdout);
        results.sort_by_key(|result| result.index);
        assert!(results.iter().map(|result| result.index).eq(0..TASKS), "{results:#?}");
        results
    }

    /// As [`finish`](Self::finish), and requires that no task started twice.
    #[track_caller]
    pub fn finish_without_reruns(&self) -> Vec<Attempt> {
        let (results, attempts) = (self.finish(), self.attempts());
        assert_eq!(attempts.len(), results.len(), "a task was rerun: {attempts:#?}");
        results
    }
}

impl Attempt {
    /// Whether the process that ran it still exists, other than as a zombie.
    pub fn is_alive(&self) -> bool {
        fs::read_link(format!("/proc/{}/exe", self.pid)).is_ok()
    }

    #[track_caller]
    pub fn wait_for_death(&self) {
        wait_until(&format!("the end of {self:?}"), || !self.is_alive());
    }
}

/// Requires a job from `client` to occupy all of `hosts` at once, and no others.
#[track_caller]
pub fn assert_computes_on(client: &Machine, hosts: &[&str]) {
    let job = HeldJob::start(client);
    job.wait_for_tasks_on(hosts);
    let results = job.finish();
    let used: BTreeSet<_> = results.iter().map(|result| result.host.as_str()).collect();
    assert_eq!(used, hosts.iter().copied().collect());
}

fn parse(text: &str) -> Vec<Attempt> {
    let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let attempt = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [index, host, pid] => {
            Attempt { index: index.parse().unwrap(), host: host.into(), pid: pid.parse().unwrap() }
        }
        _ => panic!("{line:?} is not a task's line"),
    };
    whole_lines.map(attempt).collect()
}
