//! The host's record of one runner, and of the tasks that it has been sent.

use std::{
    collections::VecDeque,
    fs, io,
    os::unix::{ffi::OsStringExt, process::ExitStatusExt},
    path::Path,
    process::ExitStatus,
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use jinni_net::{Outbox, Role, Tunnel, clock, spawn};
use jinni_proto::{
    batches,
    v1::{Policy, RunnerSetup, Tasks, ToRunner, failure::Cause, to_runner::Frame},
};
use jinni_store::Store;
use rustix::process::{Pid, Signal};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    ComputeOptions, Custody, Surroundings, Turnstile,
    confine::Bounds,
    dock::Dock,
    gpus::Gpus,
    host::LaneKey,
    lane::{Code, Held, Lane},
    litter,
    process::Process,
    reader::Reporter,
};

/// How much of a task's last output is quoted when it crashes.
const TAIL_BYTES: usize = 1024;

/// Dropping it kills the process.
pub(crate) struct Runner {
    pub code: Code,
    /// The lane that it is working for.
    pub lane: Option<LaneKey>,
    /// The lane that it worked for last, until it is known to have left no process behind.
    pub last_lane: Option<LaneKey>,
    /// That lane's policy.
    pub policy: Arc<Policy>,
    pub gpus: Gpus,
    /// Whether its task has given up its slot to wait for other tasks.
    pub is_suspended: bool,
    /// Whether its command is stopped, for want of leave.
    pub is_halted: bool,
    /// Whether its task has ended, and the host is copying the result.
    pub is_copying: bool,
    pub process: Pid,
    pub dock: Dock,
    pub is_ready: bool,
    /// Holds back the reading of its output while its lane has no credit, and says since when.
    pub pause: Option<(oneshot::Sender<()>, Instant)>,
    /// When it last answered, or was given work while it had none.
    pub last_progress: Instant,
    /// Its unanswered tasks, with their tickets.
    sent: VecDeque<(u64, Held)>,
    issued: u64,
    has_answered: bool,
    /// The end of what was written under one ticket, or before any.
    tail: (Option<u64>, Vec<u8>),
    turnstile: Arc<Turnstile>,
    outbox: Outbox<ToRunner>,
    _dismiss: oneshot::Sender<()>,
}

/// Whose fault a runner's death was.
pub(crate) enum Blame {
    Task {
        id: u64,
        cause: Cause,
        message: String,
    },
    /// It died before it ran anything, so this host cannot run the program.
    Program(String),
    Nobody,
}

impl Runner {
    pub fn start(
        lane: &Lane,
        gpus: Gpus,
        store: &Store,
        options: &ComputeOptions,
        surroundings: &Surroundings,
        reporter: Reporter,
        now: Instant,
    ) -> io::Result<Self> {
        let scratch = tempfile::tempdir_in(options.scratch())?;
        let [working_folder, home] = ["work", "home"].map(|it| scratch.path().join(it));
        fs::create_dir(&working_folder)?;
        let dock = Dock::create(scratch.path(), lane.code.is_guest)?;
        let turnstile = Arc::new(Turnstile::create()?);
        let code = lane.code;
        let (tunnel, mouth) = Tunnel::pair()?;
        let (executable, blobs) = (lane.executable(), store.folder(code.user));
        let setups = options.setups(code.user);
        let role = if code.is_guest { Role::Guest } else { Role::Member };
        if code.is_guest {
            [&home, &blobs, &setups].into_iter().try_for_each(fs::create_dir_all)?;
        }
        let bounds = Bounds {
            readable: &[&executable, &blobs],
            writable: &[&working_folder, &dock.folder, &home, &setups],
            home: &home,
            private: &options.folder,
        };
        let process = Process::spawn(
            &executable,
            code,
            &gpus,
            &working_folder,
            turnstile.clone(),
            &tunnel,
            code.is_guest.then_some(bounds),
        )?;
        let (dialer, doors) = (surroundings.dialer.clone(), surroundings.doors.clone());

        let (mut outbox, outgoing) = Outbox::new();
        let leftovers = if options.is_temporary { &options.folder } else { Path::new("") };
        let setup = RunnerSetup {
            host_name: options.name.clone(),
            blobs: path_to_wire(&blobs),
            results: path_to_wire(&dock.folder),
            leftovers: path_to_wire(leftovers),
            setups: path_to_wire(&setups),
            reserve_bytes: options.cache.reserve,
            host_id: dialer.identity().peer().node.to_wire(),
            lookups: (surroundings.lookups)(),
            addresses: (surroundings.addresses)(),
        };
        outbox.send(ToRunner { frame: Some(Frame::Setup(setup)) });
        let (id, readers_dock) = (process.id(), dock.clone());
        let (dismiss, dismissed) = oneshot::channel();
        spawn(async move {
            let mut dismissed = dismissed;
            let tunnel = AbortOnDropHandle::new(spawn(mouth.serve(dialer, doors, code.user, role)));
            process.run(outgoing, &mut dismissed, reporter, readers_dock).await;
            // This ends the job of its task's children, which cancels them.
            drop(tunnel);
            // The host may yet take a large result out of the folder.
            if !dismissed.is_terminated() {
                let _ = dismissed.await;
            }
            tokio::task::spawn_blocking(move || litter::remove(&scratch.keep()));
        });
        Ok(Self {
            code,
            lane: None,
            last_lane: None,
            policy: lane.policy.clone(),
            gpus,
            is_suspended: false,
            is_halted: false,
            is_copying: false,
            process: id,
            is_ready: false,
            pause: None,
            last_progress: now,
            sent: VecDeque::new(),
            issued: 0,
            has_answered: false,
            tail: (None, Vec::new()),
            dock,
            turnstile,
            outbox,
            _dismiss: dismiss,
        })
    }

    /// How many slots it takes up. One that waits for other tasks, or for a client to read its
    /// output, must not hold up other work.
    pub fn slots(&self) -> usize {
        let is_working = self.lane.is_some() && self.pause.is_none() && !self.is_suspended;
        if is_working && !self.is_halted { self.code.cores } else { 0 }
    }

    /// When its task has run for too long.
    pub fn deadline(&self) -> Option<Instant> {
        let is_held = self.is_halted || self.is_copying || self.pause.is_some();
        let is_running = self.lane.is_some() && self.is_ready && !is_held;
        let timeout = self.policy.timeout().filter(|_| is_running)?;
        self.last_progress.checked_add(timeout)
    }

    /// The last task that it was sent. After [`Self::revoke`], the only one that can be running.
    pub fn last_task(&self) -> Option<u64> {
        self.sent.back().map(|(_, held)| held.task.id)
    }

    pub fn assign(&mut self, key: LaneKey, lane: &Lane) {
        self.lane = Some(key);
        self.last_lane = Some(key);
        self.fence(&lane.custody);
        if !Arc::ptr_eq(&self.policy, &lane.policy) || self.issued == 0 {
            self.policy = lane.policy.clone();
            self.outbox.send(ToRunner { frame: Some(Frame::Lane(lane.briefing.clone())) });
        }
    }

    /// Tells it how long its commands may run.
    pub fn fence(&self, custody: &Custody) {
        let times = [custody.leave(), custody.expiry()];
        self.turnstile
            .set_fence(times.map(|it| it.filter(|_| custody.needs_leave()).map(clock::reading_at)));
    }

    /// The tasks that it has been sent, and has not answered.
    pub fn tasks(&self) -> impl Iterator<Item = u64> {
        self.sent.iter().map(|(_, held)| held.task.id)
    }

    /// The task that it is running.
    pub fn current_task(&self) -> Option<u64> {
        Some(self.sent[self.position(self.turnstile.current()?)?].1.task.id)
    }

    /// Notes output from a task, and says whether it is the first of this attempt.
    pub fn speaks_for(&mut self, id: u64) -> bool {
        let held = self.sent.iter_mut().find(|(_, held)| held.task.id == id);
        held.is_some_and(|(_, held)| !std::mem::replace(&mut held.has_spoken, true))
    }

    /// Kills it, and gives up its unanswered tasks.
    pub fn dismiss(self) -> Vec<Held> {
        self.sent.into_iter().map(|(_, held)| held).collect()
    }

    /// How many of its tasks are unanswered.
    pub fn load(&self) -> usize {
        self.sent.len()
    }

    pub fn feed(&mut self, tasks: impl Iterator<Item = Held>, now: Instant) {
        if self.sent.is_empty() {
            self.last_progress = now;
        }
        let tasks = tasks.map(|held| {
            let task = held.task.clone();
            self.sent.push_back((self.issued, held));
            self.issued += 1;
            task
        });
        for tasks in batches(tasks) {
            self.outbox
                .send(ToRunner { frame: Some(Frame::Tasks(Tasks { tasks, ..Tasks::default() })) });
        }
    }

    /// Takes back the tasks that have not started.
    pub fn revoke(&mut self) -> Vec<Held> {
        let first = self.turnstile.revoke(self.issued);
        let started = self.sent.partition_point(|(ticket, _)| *ticket < first);
        let revoked = self.sent.drain(started..).map(|(_, held)| held).collect();
        self.rest_if_done();
        revoked
    }

    /// Crosses off an answered task. `None` if it is not the one that was due.
    pub fn answer(&mut self, id: u64, now: Instant) -> Option<Held> {
        (self.has_answered, self.is_suspended, self.last_progress) = (true, false, now);
        let due = self.sent.pop_front_if(|(_, held)| held.task.id == id);
        self.rest_if_done();
        due.map(|(_, held)| held)
    }

    /// Whether it is running tasks that need blobs.
    pub fn works_on_data(&self) -> bool {
        !self.is_suspended && self.sent.iter().any(|(_, held)| !held.data.is_empty())
    }

    /// Notes output, and returns the id of the task that wrote it, if that is still unanswered.
    pub fn hear(&mut self, ticket: Option<u64>, data: &[u8]) -> Option<u64> {
        let (owner, tail) = &mut self.tail;
        if std::mem::replace(owner, ticket) != ticket {
            tail.clear();
        }
        tail.extend(&data[data.len().saturating_sub(TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        Some(self.sent[self.position(ticket?)?].1.task.id)
    }

    /// Says who is to blame for its death, and gives up the tasks that are not.
    pub fn bury(mut self, status: &io::Result<ExitStatus>) -> (Blame, Vec<Held>) {
        let current = self.turnstile.current();
        let running = current.and_then(|ticket| self.position(ticket));
        let (cause, mut ending) = describe(status);
        if let Some((_, held)) = running.and_then(|position| self.sent.get_mut(position))
            && self.turnstile.is_in_child()
            && !self.policy.at_most_once
            && !std::mem::replace(&mut held.task.isolated, true)
        {
            // It runs again with each child in a process of its own, where the blame will be clear.
            return (Blame::Nobody, self.dismiss());
        }
        let culprit = running.and_then(|position| self.sent.remove(position));
        let tail = String::from_utf8_lossy(&self.tail.1);
        if self.tail.0 == current && !tail.trim().is_empty() {
            ending = format!("{ending}; its last output: {}", tail.trim());
        }
        let blame = match culprit {
            Some((_, held)) => {
                Blame::Task { id: held.task.id, cause, message: format!("its process {ending}") }
            }
            None if self.has_answered => Blame::Nobody,
            None => Blame::Program(format!("the program does not start there: it {ending}")),
        };
        (blame, self.dismiss())
    }

    fn rest_if_done(&mut self) {
        if self.sent.is_empty() {
            (self.lane, self.pause, self.is_halted) = (None, None, false);
            self.turnstile.set_fence([None; 2]);
        }
    }

    fn position(&self, ticket: u64) -> Option<usize> {
        self.sent.binary_search_by_key(&ticket, |(ticket, _)| *ticket).ok()
    }
}

fn describe(status: &io::Result<ExitStatus>) -> (Cause, String) {
    const FROM_OUTSIDE: [Signal; 4] = [Signal::KILL, Signal::TERM, Signal::HUP, Signal::INT];
    match status {
        Ok(status) if FROM_OUTSIDE.iter().any(|it| status.signal() == Some(it.as_raw())) => {
            (Cause::Killed, format!("was killed by {status}"))
        }
        Ok(status) => (Cause::Crash, format!("ended with {status}")),
        Err(cause) => (Cause::Killed, format!("was lost ({cause})")),
    }
}

fn path_to_wire(path: &Path) -> Bytes {
    path.as_os_str().to_owned().into_vec().into()
}
