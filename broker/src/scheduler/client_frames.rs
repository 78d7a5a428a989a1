//! What the scheduler does with each thing that a client says.

use std::time::{Duration, Instant};

use jinni_lookup::Filter;
use jinni_proto::{
    BlobId, JobId, ServiceId, Weigh, limits,
    v1::{
        Allow, Cancel, CloseLane, Exclusion, OpenLane, Recall, Receipt, Shortage, Tasks,
        from_broker, to_broker::Frame, to_host,
    },
};
use prost::Message;
use rustc_hash::FxHashSet;
use tonic::Status;

use super::{
    Action, JobKey, LaneKey, Scheduler,
    history::shorten,
    lane::{Lane, Queued},
};

/// A client that keeps to its credit stays far below these. One that passes them loses its job.
const MAX_LANES: usize = 1 << 16;
const MAX_LANE_BYTES: usize = 1 << 30;
/// The cause may be mended meanwhile: a library installed, or a disk cleared.
const EXCLUSION: Duration = Duration::from_secs(30);

impl Scheduler {
    /// An error is the client's fault, and must end its job.
    pub fn on_client_frame(
        &mut self,
        key: JobKey,
        frame: Frame,
        now: Instant,
    ) -> Result<(), Status> {
        let Some(job) = self.jobs.get_mut(&key) else { return Ok(()) };
        job.heard = now;
        match frame {
            Frame::Pong(ping) => self.on_pong(key, ping, now),
            Frame::Reclaim(reclaim) => {
                if let Some(lane) = job.lanes.get(&reclaim.lane).copied() {
                    self.on_reclaim(lane, &reclaim, now)?;
                }
            }
            Frame::Start(_) => return Err(Status::invalid_argument("a job has one program")),
            Frame::Open(open) => self.open_lane(key, open, now)?,
            Frame::Tasks(tasks) => {
                let lane = job.lanes.get(&tasks.lane).copied();
                self.enqueue(lane, tasks)?;
            }
            Frame::Close(close) => {
                if let Some(lane) = job.lanes.remove(&close.lane) {
                    self.close_lane(lane, false, now);
                }
            }
            Frame::Receipt(receipt) => {
                let host = ServiceId::from_wire(&receipt.host)?;
                if let Some(lane) = job.lanes.get(&receipt.lane) {
                    let receipt = Receipt { lane: lane.0, ..receipt };
                    self.actions.push(Action::ToHost(host, to_host::Frame::Receipt(receipt)));
                }
            }
            Frame::Cancel(Cancel { lane, ids }) => {
                if let Some(lane) = job.lanes.get(&lane).copied() {
                    self.cancel(lane, ids);
                }
            }
            Frame::Allow(Allow { lane, hosts }) => {
                let hosts =
                    hosts.iter().map(|id| ServiceId::from_wire(id)).collect::<Result<_, _>>()?;
                if let Some(key) = job.lanes.get(&lane).copied() {
                    self.lanes.entry(key).and_modify(|lane| lane.allowed = Some(hosts));
                    self.find_eligible(key);
                }
            }
            Frame::Shortage(Shortage { lane, host, blob, reason }) => {
                if let (Some(lane), Some(blob)) = (job.lanes.get(&lane).copied(), blob) {
                    self.on_shortage(lane, ServiceId::from_wire(&host)?, &blob, &reason);
                }
            }
            Frame::Bypassed(news) => self.on_bypassed(key, &news, now),
            Frame::Offer(has_spare) => self.grants.set(key, has_spare),
            Frame::Exclude(Exclusion { host, reason }) => {
                self.exclude(
                    key,
                    ServiceId::from_wire(&host.unwrap_or_default().id)?,
                    &reason,
                    now,
                );
            }
        }
        Ok(())
    }

    /// Leaves a host out of a job for a while, and takes back its tasks there that have not started.
    pub(super) fn exclude(&mut self, key: JobKey, id: ServiceId, reason: &str, now: Instant) {
        let (Some(job), Some(host)) = (self.jobs.get_mut(&key), self.hosts.get(id)) else {
            return;
        };
        let reason = shorten(reason);
        job.excluded.insert(id, (reason.clone(), now + EXCLUSION));
        let exclusion = Exclusion { host: Some(host.item.reference()), reason: reason.clone() };
        self.actions.push(Action::ToClient(key, from_broker::Frame::Excluded(exclusion)));
        for lane in job.lanes.values().filter(|lane| host.holding(**lane).is_some()) {
            let recall = Recall { lane: lane.0, count: u32::MAX, stranded: Vec::new() };
            self.actions.push(Action::ToHost(id, to_host::Frame::Recall(recall)));
        }
        self.reconsider(id);
    }

    fn open_lane(
        &mut self,
        job_key: JobKey,
        mut open: OpenLane,
        now: Instant,
    ) -> Result<(), Status> {
        let Some(job) = self.jobs.get_mut(&job_key) else { return Ok(()) };
        let filter =
            Filter::parse(&open.filter).map_err(|it| Status::invalid_argument(it.to_string()))?;
        if job.lanes.len() >= MAX_LANES {
            return Err(Status::resource_exhausted(format!(
                "a client may have {MAX_LANES} maps and filters open at once"
            )));
        }
        if job.lanes.contains_key(&open.lane) {
            return Err(Status::invalid_argument("the lane is open already"));
        }
        if open.encoded_len() > limits::LANE_BYTES {
            return Err(Status::invalid_argument(format!(
                "a lane's policy is over the limit of {} bytes",
                limits::LANE_BYTES
            )));
        }
        let policy = open.policy.get_or_insert_default();
        let root = (job.caller.user, JobId::from_wire(&policy.root).unwrap_or(job.id));
        policy.root = root.1.to_wire();
        if job.caller.is_guest {
            policy.restrain_guest();
        }
        self.accounts.enter(root, now);
        self.lanes_opened += 1;
        let key = LaneKey(self.lanes_opened);
        job.lanes.insert(open.lane, key);
        self.lanes.insert(key, Lane::new(job_key, root, open, filter));
        self.find_eligible(key);
        Ok(())
    }

    fn enqueue(
        &mut self,
        key: Option<LaneKey>,
        Tasks { tasks, doubted, .. }: Tasks,
    ) -> Result<(), Status> {
        let Some((key, lane)) = key.and_then(|key| Some((key, self.lanes.get_mut(&key)?))) else {
            return Err(Status::invalid_argument("tasks came for a lane that is not open"));
        };
        let mut body_bytes = 0;
        for task in &tasks {
            if task.body.len() > limits::INLINE_BYTES {
                return Err(Status::invalid_argument(format!(
                    "a task's body is over the limit of {} bytes; send it as a blob",
                    limits::INLINE_BYTES
                )));
            }
            if task.named_blobs().count() > limits::HANDLES {
                return Err(Status::invalid_argument("a task names too many blobs"));
            }
            task.blobs().try_for_each(|blob| BlobId::from_wire(Some(blob)).map(drop))?;
            lane.has_data |= task.named_blobs().any(|blob| !blob.transient);
            body_bytes += task.body_bytes();
            lane.held_bytes += task.weight();
        }
        if lane.held_bytes > MAX_LANE_BYTES {
            return Err(Status::resource_exhausted(format!(
                "a lane may hold {MAX_LANE_BYTES} bytes of unanswered tasks"
            )));
        }
        let Some(mean) = body_bytes.checked_div(tasks.len() as u64) else { return Ok(()) };
        lane.body_bytes = mean;
        let tasks = tasks.into_iter().map(|task| {
            let failed_on = lane.failed_on.as_mut().and_then(|it| it.remove(&task.id));
            lane.has_data |= failed_on.is_some();
            Queued { task, kills: 0, has_printed: false, refusers: failed_on.into_iter().collect() }
        });
        if doubted {
            lane.doubts.marked.extend(tasks.map(|queued| (queued.task.id, queued)));
            return Ok(());
        }
        if lane.queue.is_empty() {
            self.turns.push_back(lane.policy.rank(), key);
        }
        lane.queue.extend(tasks);
        Ok(())
    }

    fn cancel(&mut self, key: LaneKey, ids: Vec<u64>) {
        let mut unsent = FxHashSet::from_iter(ids);
        for id in self.lanes[&key].holders.clone() {
            let taken = self.change(id, key, |holding, lane| {
                let mut take =
                    |id| holding.remove(id).map(|it| lane.held_bytes -= it.task.weight());
                unsent.extract_if(|id| take(*id).is_some()).collect::<Vec<_>>()
            });
            if let Some(ids) = taken.filter(|ids| !ids.is_empty()) {
                let cancel = to_host::Frame::Cancel(Cancel { lane: key.0, ids });
                self.actions.push(Action::ToHost(id, cancel));
            }
        }
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        unsent.retain(|id| {
            lane.doubts.remove(*id).map(|it| lane.held_bytes -= it.task.weight()).is_none()
        });
        if unsent.is_empty() {
            return;
        }
        lane.queue.retain(|Queued { task, .. }| {
            let is_cancelled = unsent.contains(&task.id);
            lane.held_bytes -= if is_cancelled { task.weight() } else { 0 };
            !is_cancelled
        });
        if lane.queue.is_empty() {
            self.turns.retain(|other| other != key);
        }
    }

    /// With `keep`, hosts hold its tasks a while for the next broker.
    pub(super) fn close_lane(&mut self, key: LaneKey, keep: bool, now: Instant) {
        let Some(lane) = self.lanes.get(&key) else { return };

        for id in lane.holders.iter().copied().chain(lane.doubts.awaited()).collect::<Vec<_>>() {
            self.let_go(id, key);
            let frame = to_host::Frame::Close(CloseLane { lane: key.0, keep });
            self.actions.push(Action::ToHost(id, frame));
        }
        self.claiming.remove(&key);
        let Some(lane) = self.lanes.remove(&key) else { return };
        if !lane.queue.is_empty() {
            self.turns.retain(|other| other != key);
        }
        self.accounts.leave(lane.root, None, now);
    }
}
