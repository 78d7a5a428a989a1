//! What the scheduler does with tasks' results and output.

use std::time::{Duration, Instant};

use jinni_proto::{
    ServiceId, Weigh,
    v1::{
        Exclusion, Outcome, Output, Recall, Receipt, Results, failure::Cause, from_broker::Frame,
        output::Kind, to_host,
    },
};

use super::{
    Action, LaneKey, Scheduler,
    conduct::Verdict,
    history::shorten,
    holding::Holding,
    lane::{Lane, Queued},
};

/// A machine that shuts down may kill a runner just before its host. A task that is killed this
/// often is more likely the cause, as when it runs out of memory.
const MAX_KILLS: u8 = 3;
const FAILURES_REMEMBERED: usize = 1 << 16;

/// What a batch holds besides answers.
#[derive(Default)]
struct Sifted {
    killed: Vec<Queued>,
    refused: Vec<Queued>,
    /// Why the host could not start a task that another may.
    unfit: Option<String>,
    /// Results that nobody will fetch.
    unwanted: Vec<u64>,
}

impl Scheduler {
    pub(super) fn on_results(&mut self, id: ServiceId, mut results: Results, now: Instant) {
        let key = LaneKey(results.lane);
        let mut sifted = Sifted::default();
        let round_trip = self.hosts.get(id).map(|host| host.round_trip).unwrap_or_default();
        let changed = self.change(id, key, |holding, lane| {
            lane.pace.observe(&results);
            holding.cost = lane.cost_across(round_trip);
            (holding.proven, holding.last_progress) = (true, now);
            holding.suspected = None;
            results.outcomes.retain(|outcome| sifted.is_answer(outcome, id, holding, lane));
            holding.heard = if results.serial == 0 { holding.heard } else { results.serial };
            holding.width
        });
        let Some(width) = changed else { return };
        let Sifted { killed, refused, unfit, unwanted } = sifted;
        // The client sends no receipt for what it never sees, such as results that crossed a cancel.
        let serial = if results.outcomes.is_empty() { results.serial } else { 0 };
        if serial != 0 || !unwanted.is_empty() {
            self.acknowledge(id, key, serial, unwanted);
        }
        if !results.outcomes.is_empty() {
            self.record(id, key, &results, width, now);
            let lane = &self.lanes[&key];
            let has_blobs = results.outcomes.iter().any(Outcome::has_blobs);
            results.lane = lane.number;
            results.host = (has_blobs || results.serial != 0 || lane.policy.listened)
                .then(|| Box::new(self.hosts[&id].item.reference()));
            self.actions.push(Action::ToClient(lane.job, Frame::Results(results)));
        }
        if let Some(reason) = unfit {
            self.set_aside(id, key, shorten(&reason), true, now);
        }
        if !killed.is_empty() {
            let name = self.hosts[&id].item.name();
            self.rerun(key, killed, &name, "its process was killed");
        }
        if !refused.is_empty() {
            self.requeue(key, refused);
        }
    }

    pub(super) fn on_output(&mut self, id: ServiceId, output: Output) {
        let key = LaneKey(output.lane);
        let is_wanted = self.change(id, key, |holding, lane| {
            holding.heard = output.serial;
            if lane.policy.live && output.kind() == Kind::Stdout {
                holding.note_printed(output.task);
            }
            holding.contains(output.task)
        });
        if is_wanted != Some(true) {
            return self.acknowledge(id, key, output.serial, Vec::new());
        }
        let lane = &self.lanes[&key];
        if let (Kind::Stdout | Kind::Stderr, Some(account)) =
            (output.kind(), self.accounts.get_mut(lane.root))
        {
            account.history.note_output(&output.data);
        }
        let host = Some(self.hosts[&id].item.reference().into());
        self.actions.push(Action::ToClient(
            lane.job,
            Frame::Output(Output { lane: lane.number, host, ..output }),
        ));
    }

    fn acknowledge(&mut self, id: ServiceId, key: LaneKey, serial: u64, fetched: Vec<u64>) {
        let receipt = Receipt { lane: key.0, serial, fetched, ..Receipt::default() };
        self.actions.push(Action::ToHost(id, to_host::Frame::Receipt(receipt)));
    }

    /// Enters answers in their job's history, and in their host's record.
    fn record(
        &mut self,
        id: ServiceId,
        key: LaneKey,
        results: &Results,
        width: usize,
        now: Instant,
    ) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let Some(account) = self.accounts.get_mut(lane.root) else { return };
        let (name, history) = (&self.hosts[&id].name, &mut account.history);
        let (mut failed, mut streak) = (0, 0);
        for outcome in &results.outcomes {
            if let Some(result) = outcome.command_result(&lane.policy) {
                result.printed().for_each(|data| history.note_output(data));
            }
            let Some(complaint) = outcome.complaint(&lane.policy) else {
                streak = 0;
                continue;
            };
            (failed, streak) = (failed + 1, streak + 1);
            history.note_failure(outcome.id, name, &complaint);
            let failed_on = lane.failed_on.as_mut().filter(|it| it.len() < FAILURES_REMEMBERED);
            failed_on.map(|failed_on| failed_on.insert(outcome.id, id));
        }
        let counts = [results.outcomes.len() as u64 - failed, failed];
        let took = Duration::from_nanos(results.busy_nanos);
        lane.answered += results.outcomes.len() as u64;
        history.busy = history.busy.saturating_add(took.saturating_mul(width as u32));
        history.note_run(name, counts, took, now - account.started);
        if let Some(verdict @ (Verdict::Suspect(streak) | Verdict::Guilty(streak))) =
            lane.conduct.judge(id, counts, streak, &lane.holders)
        {
            let reason = format!("it failed {streak} tasks in a row, and other hosts did not");
            self.set_aside(id, key, reason, verdict == Verdict::Guilty(streak), now);
        }
    }

    /// Its running tasks carry on. The rest come back.
    fn set_aside(
        &mut self,
        id: ServiceId,
        key: LaneKey,
        reason: String,
        is_sure: bool,
        now: Instant,
    ) {
        let Some(lane) = self.lanes.get_mut(&key).filter(|it| !it.conduct.is_aside(id)) else {
            return;
        };
        if is_sure && lane.conduct.announce(id) {
            let exclusion =
                Exclusion { host: Some(self.hosts[&id].item.reference()), reason: reason.clone() };
            self.actions.push(Action::ToClient(lane.job, Frame::Excluded(exclusion)));
        }
        lane.conduct.set_aside(id, reason, now);
        let recall = Recall { lane: key.0, count: u32::MAX, stranded: Vec::new() };
        self.actions.push(Action::ToHost(id, to_host::Frame::Recall(recall)));
    }
}

impl Sifted {
    /// Only the host that holds a task can answer it, so no task is answered twice.
    fn is_answer(
        &mut self,
        outcome: &Outcome,
        id: ServiceId,
        holding: &mut Holding,
        lane: &mut Lane,
    ) -> bool {
        let Some(mut queued) = holding.remove(outcome.id) else {
            self.unwanted.extend(outcome.has_blobs().then_some(outcome.id));
            return false;
        };
        match outcome.failure.as_ref().map(|failure| (failure.cause(), failure)) {
            Some((cause @ (Cause::NoRoom | Cause::Unfit), failure)) => {
                queued.note_refusal(id);
                if lane.eligible.iter().any(|host| !queued.refusers.contains(host)) {
                    if cause == Cause::Unfit && queued.refusers.len() == 1 {
                        self.unfit = Some(failure.message.clone());
                    }
                    lane.has_data = true;
                    self.refused.push(queued);
                    return false;
                }
            }
            Some((Cause::Killed, _)) => {
                queued.kills += 1;
                if queued.kills < MAX_KILLS && !lane.policy.at_most_once {
                    self.killed.push(queued);
                    return false;
                }
            }
            _ => {}
        }
        lane.held_bytes -= queued.task.weight();
        true
    }
}
