//! What a host owes a lane's client, and how long the lane outlives its broker. It has no sockets,
//! and is given the time.

#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use jinni_proto::{
    Weigh, limits,
    tenure::{CUSTODY, HOST_LEAVE, PULSE},
    v1::{
        AdmitLane, Claim, Claimed, LaneName, Outcome, Output, Pong, Receipt, Results,
        from_host::Frame,
    },
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A lane keeps one result for each time this much work is done. Shorter tasks cost less to run
/// again than to acknowledge.
const WORTH_KEEPING: Duration = Duration::from_micros(250);
/// Serials further apart than this are from different runs of the host.
const SERIAL_SPAN: u64 = 1 << 48;

/// Numbers a host's messages.
pub struct Serials(u64);

impl Serials {
    /// `seed` must be random, so that no serial of an earlier run is taken for one of this.
    pub fn new(seed: u64) -> Self {
        Self(seed >> 1)
    }

    fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}

/// Numbers a host's pings by when they are sent. No two have the same number.
pub struct Pings {
    started: Instant,
    last: u64,
}

impl Pings {
    /// They count from `now`.
    pub fn new(now: Instant) -> Self {
        Self { started: now, last: 0 }
    }

    /// A ping to send now.
    pub fn ping(&mut self, now: Instant) -> Frame {
        self.last = (self.last + 1).max((now - self.started).as_nanos() as u64);
        Frame::Ping(self.last)
    }

    fn sent_at(&self, ping: u64) -> Instant {
        self.started + Duration::from_nanos(ping.min(self.last))
    }
}

/// One lane's messages that await receipts, and its leave to run.
pub struct Custody {
    name: Option<LaneName>,
    /// The last stream that it was on, and the host's last ping before that.
    stream: u64,
    joined_after: u64,
    is_command: bool,
    is_fenced: bool,
    is_guarded: bool,
    /// In the order that they were sent.
    unreceipted: VecDeque<Sent>,
    /// Earlier ones, which its broker passed on before it lost a stream. Their receipts may have
    /// gone with that, so they take no credit, but they may not have reached the client either.
    passed: VecDeque<Sent>,
    /// The serial of each attempt's first output, until its result is no longer kept.
    firsts: FxHashMap<u64, u64>,
    credit: isize,
    /// Work that has yet to pay for keeping a result.
    earned_nanos: u64,
    /// When its broker last said anything.
    heard: Instant,
    /// When the last ping that a broker has answered was sent, and that broker's epoch. Its answer
    /// shows that it had started none of the lane's tasks elsewhere.
    vouched: (Instant, Option<u64>),
    leave: Option<Instant>,
}

struct Sent {
    serial: u64,
    cost: usize,
    /// Present if another broker may want it.
    copy: Option<Frame>,
}

impl Sent {
    /// Those that are kept.
    fn outcomes(&self) -> &[Outcome] {
        if let Some(Frame::Results(results)) = &self.copy { &results.outcomes } else { &[] }
    }
}

impl Custody {
    /// For a lane on a host with this many slots.
    pub fn new(admit: &AdmitLane, slots: u32, now: Instant) -> Self {
        let policy = admit.policy.as_deref();
        Self {
            name: admit.name.clone(),
            stream: 0,
            joined_after: 0,
            is_command: policy.is_some_and(|it| it.command),
            is_fenced: policy.is_some_and(|it| it.is_fenced()),
            is_guarded: policy.is_some_and(|it| it.is_guarded()),
            unreceipted: VecDeque::new(),
            passed: VecDeque::new(),
            firsts: FxHashMap::default(),
            credit: (limits::CREDIT_BYTES * slots.max(1) as usize) as isize,
            earned_nanos: 0,
            heard: now,
            vouched: (now, None),
            leave: None,
        }
    }

    /// What the lane is called, if it can outlive its broker.
    pub fn name(&self) -> Option<&LaneName> {
        self.name.as_ref()
    }

    /// Whether the client has room for more.
    pub fn has_credit(&self) -> bool {
        self.credit > 0
    }

    /// Whether the client has yet to acknowledge anything.
    pub fn awaits_receipts(&self) -> bool {
        !self.unreceipted.is_empty()
    }

    /// Whether its tasks run only on leave.
    pub fn needs_leave(&self) -> bool {
        self.is_command && self.name.is_some()
    }

    /// When its commands must be stopped; `None` before its first leave.
    pub fn leave(&self) -> Option<Instant> {
        self.leave
    }

    /// Whether its tasks may run now.
    pub fn has_leave(&self, now: Instant) -> bool {
        !self.needs_leave() || self.leave.is_some_and(|until| now < until)
    }

    /// When its tasks must be killed. For commands that is before their broker could rerun them.
    pub fn expiry(&self) -> Option<Instant> {
        let expiry =
            if self.is_command { self.vouched.0 + HOST_LEAVE } else { self.heard + CUSTODY };
        self.name.as_ref().map(|_| expiry)
    }

    /// Its broker has said something.
    pub fn hear(&mut self, now: Instant) {
        self.heard = self.heard.max(now);
    }

    /// The host has been asleep for this long, and could not have heard anything. That is no
    /// excuse for a command, which others have by now taken for dead.
    pub fn excuse(&mut self, sleep: Duration, now: Instant) {
        if sleep > PULSE {
            self.heard = now;
        }
    }

    /// Its broker, which calls it `lane`, has answered a ping. One that was sent before the lane
    /// joined the stream counts for nothing: the broker may yet cancel what it finds here.
    pub fn on_pong(&mut self, pong: &Pong, lane: u64, pings: &Pings) {
        if pong.ping <= self.joined_after {
            return;
        }
        let pinged = pings.sent_at(pong.ping);
        self.vouched = (self.vouched.0.max(pinged), self.name.as_ref().map(|name| name.epoch));
        if !pong.withheld.contains(&lane) {
            self.leave = self.leave.max(Some(pinged + HOST_LEAVE));
        }
    }

    /// Numbers results that need a receipt.
    pub fn send_results(&mut self, results: &mut Results, serials: &mut Serials) {
        let price = WORTH_KEEPING.as_nanos() as u64 * results.outcomes.len() as u64;
        let left = self.earned_nanos.saturating_add(results.busy_nanos).checked_sub(price);
        self.earned_nanos = left.unwrap_or(0);
        // A crash or a time-out is reported with no time.
        let is_dear = left.is_some() || results.busy_nanos == 0;
        let is_kept = self.name.is_some() && (self.is_guarded || is_dear);
        if !self.firsts.is_empty() {
            let unkept = results.outcomes.iter().filter(|it| !is_kept || it.is_provisional());
            unkept.for_each(|outcome| _ = self.firsts.remove(&outcome.id));
        }
        let mut cost = results.cost();
        if is_kept {
            cost = cost.max(results.outcomes.iter().map(Weigh::weight).sum());
        } else if cost == 0 {
            return;
        }
        results.serial = serials.next();
        let copy = is_kept.then(|| {
            // The task may be on another host by now, and must not be claimed by this one.
            let mut copy = results.clone();
            copy.outcomes.retain(|outcome| !outcome.is_provisional());
            Frame::Results(copy)
        });
        self.owe(Sent { serial: results.serial, cost, copy });
    }

    /// Numbers output.
    pub fn send_output(&mut self, output: &mut Output, serials: &mut Serials) {
        output.serial = serials.next();
        if output.first {
            self.firsts.insert(output.task, output.serial);
        }
        let copy = self.name.as_ref().map(|_| Frame::Output(output.clone()));
        self.owe(Sent { serial: output.serial, cost: output.cost(), copy });
    }

    /// A message has been dealt with.
    pub fn acknowledge(&mut self, &Receipt { serial, ref host, .. }: &Receipt) {
        let is_from_client = !host.is_empty();
        while let Some(sent) = self.passed.pop_front_if(|it| is_from_client && it.serial <= serial)
        {
            self.settle(&sent);
        }
        if let Ok(place) = self.unreceipted.binary_search_by_key(&serial, |sent| sent.serial) {
            self.unreceipted.remove(place).inspect(|sent| self.settle(sent));
        }
    }

    /// Whether this lane is the one named, on whichever broker.
    pub fn is_called(&self, name: &LaneName) -> bool {
        self.name.as_ref().is_some_and(|ours| (&ours.job, ours.lane) == (&name.job, name.lane))
    }

    /// Puts the lane on a stream. A host numbers its streams in the order that they open.
    pub fn join(&mut self, stream: u64, pings: &Pings) {
        (self.stream, self.joined_after) = (stream, pings.last);
    }

    /// Whether the lane has gone on to a later broker than the one that uses this name, or to a
    /// later stream from that broker. What was sent on a broken stream can arrive long after.
    pub fn has_left(&self, name: &LaneName, stream: u64) -> bool {
        self.name.as_ref().is_some_and(|ours| (ours.epoch, self.stream) > (name.epoch, stream))
    }

    /// Whether its commands may have been run again by a broker that this host never heard from,
    /// and of which the one that uses this name knows nothing. They must then never go on.
    pub fn is_stale(&self, name: &LaneName, now: Instant) -> bool {
        let is_next = self.vouched.1.is_some_and(|epoch| name.epoch.saturating_sub(epoch) <= 1);
        self.is_fenced && !self.has_leave(now) && !is_next
    }

    /// Some tasks are cancelled, so no later broker may have their results.
    pub fn forget(&mut self, is_cancelled: impl Fn(u64) -> bool) {
        self.firsts.retain(|id, _| !is_cancelled(*id));
        for sent in self.passed.iter_mut().chain(&mut self.unreceipted) {
            if let Some(Frame::Results(results)) = &mut sent.copy {
                results.outcomes.retain(|outcome| !is_cancelled(outcome.id));
            }
        }
    }

    /// Gives the lane to the broker that claims it. `ids` are the tasks that are running or queued.
    /// Returns the answer, and then the messages that the client has yet to have.
    pub fn hand_over(&mut self, claim: Claim, mut ids: Vec<u64>, now: Instant) -> Vec<Frame> {
        let Claim { lane, name, heard, .. } = claim;
        let is_new = |sent: &Sent| heard == 0 || heard.wrapping_sub(sent.serial) >= SERIAL_SPAN;
        if name == self.name {
            while let Some(sent) = self.unreceipted.pop_front_if(|sent| !is_new(sent)) {
                self.credit += sent.cost as isize;
                self.passed.push_back(Sent { cost: 0, ..sent });
            }
        } else {
            self.passed.append(&mut self.unreceipted);
            self.unreceipted = std::mem::take(&mut self.passed);
            self.keep_only(|_, sent| is_new(sent));
        }
        (self.name, self.heard) = (name, now);
        ids.extend(self.unreceipted.iter().flat_map(Sent::outcomes).map(|outcome| outcome.id));
        // The output of an attempt that has been given up would pass for the next one's.
        self.keep_only(|firsts, sent| match &sent.copy {
            Some(Frame::Output(it)) => {
                firsts.get(&it.task).is_some_and(|first| *first <= it.serial)
            }
            copy => copy.is_some(),
        });
        let serials: FxHashSet<_> = self.unreceipted.iter().map(|sent| sent.serial).collect();
        let has_begun = |id: &u64| self.firsts.get(id).is_some_and(|it| !serials.contains(it));
        let claimed = |ids: &[u64], partial| {
            let begun = ids.iter().copied().filter(has_begun).collect();
            Frame::Claimed(Claimed { lane, ids: ids.into(), found: true, partial, begun })
        };
        let again = |frame| match frame {
            Frame::Results(results) => Frame::Results(Results { lane, ..results }),
            Frame::Output(output) => Frame::Output(Output { lane, ..output }),
            other => other,
        };
        let parts = ids.chunks_exact(limits::IDS_PER_MESSAGE / 2);
        let last = claimed(parts.remainder(), false);
        let kept = self.unreceipted.iter().filter_map(|sent| sent.copy.clone()).map(again);
        parts.map(|ids| claimed(ids, true)).chain([last]).chain(kept).collect()
    }

    fn keep_only(&mut self, is_owed: impl Fn(&FxHashMap<u64, u64>, &Sent) -> bool) {
        for sent in std::mem::take(&mut self.unreceipted) {
            match is_owed(&self.firsts, &sent) {
                true => self.unreceipted.push_back(sent),
                false => self.settle(&sent),
            }
        }
    }

    fn settle(&mut self, sent: &Sent) {
        self.credit += sent.cost as isize;
        for Outcome { id, .. } in sent.outcomes() {
            // A retry may have begun already.
            if self.firsts.get(id).is_some_and(|first| *first < sent.serial) {
                self.firsts.remove(id);
            }
        }
    }

    fn owe(&mut self, sent: Sent) {
        self.credit -= sent.cost as isize;
        self.unreceipted.push_back(sent);
    }
}
