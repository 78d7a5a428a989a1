//! Group send: who feeds whom, so that a blob leaves its sender once. It has no sockets, and is
//! given the time.
//!
//! The hosts that lack the blob stand in a line. The first is fed by a host that has it all, or else
//! by the sender, and each of the others by the one before, while that one is still receiving. So
//! every link carries one copy each way, and all finish at nearly the same time.
//!
//! A host that falls behind its source is moved behind those that are faster. If the next two to
//! take its place fall behind too, the source is the slow one, and all three are pardoned.
//!
//! Hosts that the sender cannot reach directly stand at the end, since the others may not either.

use std::time::{Duration, Instant};

use jinni_proto::{BlobId, NodeId, v1::HostRef};

use crate::tree::Layout;

/// A blob this small goes straight to each host: a line of them would take longer.
pub const SMALL_BYTES: u64 = 32 << 10;
/// A link is judged over at least this long.
const WINDOW: Duration = Duration::from_millis(150);
/// About what is on its way to a host when its source is changed.
const STALE_BYTES: f64 = 600_000.0;
/// How much slower a link must be seen to be, or only said to be, for that to count.
const SEEN_SLOWER: f64 = 1.5;
const SAID_SLOWER: f64 = 3.0;
/// This many hosts that fall behind one source alike show that it is the slow one.
const WITNESSES: usize = 3;
const BYTES_PER_MBIT: f64 = 125_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Sender,
    Host(NodeId),
}

pub(crate) struct Plan {
    size: u64,
    piece_bytes: u64,
    /// Those that lack the blob are in the order of the line.
    parties: Vec<Party>,
    /// The hosts that the sender cannot reach directly.
    far: Vec<Source>,
    /// The fastest that any link has been seen to go.
    best_rate: f64,
    /// After a change, links still carry what former sources had sent, and none is judged.
    unsettled_until: Option<Instant>,
}

struct Party {
    name: Source,
    host: HostRef,
    bytes: u64,
    is_whole: bool,
    /// In bytes a second. It is infinite until something is known.
    speed: f64,
    /// When it was first heard of and what it had, and its mean rate since.
    first: Option<(Instant, u64)>,
    intake: Option<f64>,
    source: Option<Source>,
    barred: Vec<Source>,
    /// The start of the window: when, what it had, and what its source had.
    mark: Option<(Instant, u64, u64)>,
    /// The hosts that have been blamed for falling behind this one, and their speeds until then.
    accused: Vec<(Source, f64)>,
    was_pardoned: bool,
    /// Whether some host could not read from it.
    has_failed: bool,
}

impl Plan {
    pub fn new(blob: BlobId) -> Self {
        let piece_bytes = Layout::of(blob).piece_bytes;
        Self {
            size: blob.size,
            piece_bytes,
            parties: Vec::new(),
            far: Vec::new(),
            best_rate: 0.0,
            unsettled_until: None,
        }
    }

    /// Notes a party that has the whole blob.
    pub fn on_whole(&mut self, name: Source, host: &HostRef) {
        let known = self.remove(name).unwrap_or_else(|| Party::new(name, host));
        let (bytes, Party { speed, intake, .. }) = (self.size, known);
        let mut party = Party { bytes, is_whole: true, speed, intake, ..Party::new(name, host) };
        if party.speed.is_infinite() && self.best_rate > 0.0 && name != Source::Sender {
            party.speed = self.best_rate;
        }
        self.parties.push(party);
        self.assign();
    }

    /// Called before the host joins.
    pub fn on_far(&mut self, name: Source) {
        if !self.far.contains(&name) {
            self.far.push(name);
        }
    }

    pub fn on_joined(&mut self, name: Source, host: &HostRef, bytes: u64) {
        self.remove(name);
        let party = Party { bytes, ..Party::new(name, host) };
        let is_far_slower = |it: &Party| {
            !it.is_whole && party.speed.is_finite() && it.speed * SAID_SLOWER < party.speed
        };
        let follows = |it: &Party| match (self.far.contains(&it.name), self.far.contains(&name)) {
            (true, false) => !it.is_whole,
            (false, true) => false,
            _ => is_far_slower(it),
        };
        let place = self.parties.iter().position(follows).unwrap_or(self.parties.len());
        self.parties.insert(place, party);
        self.assign();
    }

    /// The party has failed, or no longer has or wants the blob.
    pub fn on_left(&mut self, name: Source) {
        self.remove(name);
        self.assign();
    }

    /// `name` cannot read from `source`.
    pub fn on_setback(&mut self, name: Source, source: Source) {
        if let Some(index) = self.find(name) {
            self.parties[index].barred.push(source);
            self.find(source).inspect(|source| self.parties[*source].has_failed = true);
            self.assign();
        }
    }

    /// Called now and then, even with nothing new. Returns whether any source may have changed.
    pub fn on_progress(&mut self, name: Source, bytes: u64, now: Instant) -> bool {
        let Some(index) = self.find(name) else { return false };
        let party = &mut self.parties[index];
        let (first_heard, first_bytes) = *party.first.get_or_insert((now, bytes));
        party.bytes = bytes;
        party.intake = Some(now - first_heard)
            .filter(|time| *time >= WINDOW)
            .map(|time| bytes.saturating_sub(first_bytes) as f64 / time.as_secs_f64());
        if self.unsettled_until.is_some_and(|until| now < until) {
            party.mark = None;
            return false;
        }
        let Some(feeder) = self.parties[index].source.and_then(|it| self.find(it)) else {
            return false;
        };
        let fresh = (now, bytes, self.parties[feeder].bytes);
        let (since, had, was_available) = *self.parties[index].mark.get_or_insert(fresh);
        if now - since < WINDOW {
            return false;
        }
        let (gained, seconds) = (bytes.saturating_sub(had), (now - since).as_secs_f64());
        // Only whole pieces are reported, so the truth lies between these.
        let least = gained.saturating_sub(self.piece_bytes) as f64 / seconds;
        let most = (gained + self.piece_bytes) as f64 / seconds;
        self.best_rate = self.best_rate.max(least);
        // A host that keeps pace with what its source gets holds up nobody.
        let Party { is_whole, intake, .. } = self.parties[feeder];
        let supply = fresh.2.saturating_sub(was_available) as f64 / seconds;
        let ceiling = if is_whole { intake.unwrap_or(f64::INFINITY) } else { supply };
        let expected = self.parties[index].speed.min(self.parties[feeder].speed).min(ceiling);
        let is_behind = bytes < was_available;
        let is_slow = is_behind && most * SEEN_SLOWER < expected;
        if is_slow || !is_behind || gained >= 4 * self.piece_bytes {
            self.parties[index].mark = Some(fresh);
        }
        if is_slow {
            self.blame(index, feeder, most);
            if self.assign() {
                let draining = STALE_BYTES / self.best_rate.max(2.0 * STALE_BYTES);
                self.unsettled_until = Some(now + Duration::from_secs_f64(draining));
            }
        } else {
            for end in [index, feeder] {
                self.parties[end].speed = self.parties[end].speed.max(least);
            }
        }
        is_slow
    }

    /// `None` if nobody can feed it.
    pub fn source(&self, name: Source) -> Option<(Source, &HostRef)> {
        let source = self.parties[self.find(name)?].source?;
        Some((source, &self.parties[self.find(source)?].host))
    }

    /// The hosts that had the whole blob when last heard from.
    pub fn holders(&self) -> impl Iterator<Item = &HostRef> {
        let holders = self.parties.iter().filter(|it| it.is_whole && it.name != Source::Sender);
        holders.map(|party| &party.host)
    }

    fn blame(&mut self, index: usize, feeder: usize, rate: f64) {
        let Party { name, speed, .. } = self.parties[index];
        let accused = &mut self.parties[feeder].accused;
        if accused.iter().all(|(other, _)| *other != name) {
            accused.push((name, speed));
        }
        self.parties[index].speed = rate;
        let is_witness = |other: &usize| {
            let Party { speed, was_pardoned, .. } = self.parties[*other];
            !was_pardoned && speed * SAID_SLOWER > rate && rate * SAID_SLOWER > speed
        };
        let accused = self.parties[feeder].accused.iter().filter_map(|(name, _)| self.find(*name));
        let witnesses: Vec<_> = accused.filter(is_witness).collect();
        if witnesses.len() < WITNESSES {
            return self.demote(index, rate);
        }
        witnesses.into_iter().for_each(|witness| self.parties[witness].was_pardoned = true);
        self.demote(feeder, rate);
    }

    /// Those that fell behind a slow party get their speeds back.
    fn demote(&mut self, index: usize, speed: f64) {
        for (name, earlier_speed) in std::mem::take(&mut self.parties[index].accused) {
            self.find(name).inspect(|other| self.parties[*other].speed = earlier_speed);
        }
        self.parties[index].speed = speed;
        let is_faster = |party: &Party| !party.is_whole && party.speed > speed * SEEN_SLOWER;
        if let Some(behind) = self.parties[index..].iter().rposition(is_faster) {
            self.parties[index..=index + behind].rotate_left(1);
        }
    }

    /// Returns whether any source has changed.
    fn assign(&mut self) -> bool {
        let (mut taken, mut has_changed) = (vec![false; self.parties.len()], false);
        for index in 0..self.parties.len() {
            if self.parties[index].is_whole {
                continue;
            }
            let feeder = self.choose(index, &taken).inspect(|feeder| taken[*feeder] = true);
            let source = feeder.map(|feeder| self.parties[feeder].name);
            let party = &mut self.parties[index];
            if std::mem::replace(&mut party.source, source) != source {
                (party.mark, has_changed) = (None, true);
            }
        }
        has_changed
    }

    /// Only parties that are whole, or earlier in the line, are sources. So there is no cycle.
    fn choose(&self, index: usize, taken: &[bool]) -> Option<usize> {
        let party = &self.parties[index];
        let sender_speed = self.find(Source::Sender).map_or(0.0, |it| self.parties[it].speed);
        let own_speed = if party.speed.is_finite() { party.speed } else { self.best_rate };
        let merit = |other: &usize| {
            let it = &self.parties[*other];
            let is_sender = it.name == Source::Sender;
            let is_slow = it.speed * SAID_SLOWER < own_speed.min(sender_speed);
            let is_drag = it.is_whole && (is_slow || it.has_failed);
            (
                self.size <= SMALL_BYTES && (is_sender || it.is_whole && sender_speed == 0.0),
                !taken[*other] && !is_drag && !is_sender,
                is_sender,
                party.source == Some(it.name),
                it.is_whole,
            )
        };
        let shuns_far = self.find(Source::Sender).is_some() && !self.far.contains(&party.name);
        let is_possible = |other: &usize| {
            let it = &self.parties[*other];
            let is_out_of_reach = shuns_far && self.far.contains(&it.name);
            (it.is_whole || *other < index) && !party.barred.contains(&it.name) && !is_out_of_reach
        };
        let speed = |other: &usize| self.parties[*other].speed;
        (0..self.parties.len())
            .filter(is_possible)
            .max_by(|a, b| merit(a).cmp(&merit(b)).then(speed(a).total_cmp(&speed(b))))
    }

    fn find(&self, name: Source) -> Option<usize> {
        self.parties.iter().position(|party| party.name == name)
    }

    fn remove(&mut self, name: Source) -> Option<Party> {
        self.find(name).map(|index| self.parties.remove(index))
    }
}

impl Party {
    fn new(name: Source, host: &HostRef) -> Self {
        let said = Some(host.bandwidth_mbit * BYTES_PER_MBIT).filter(|speed| *speed > 0.0);
        Self {
            name,
            host: host.clone(),
            bytes: 0,
            is_whole: false,
            speed: said.unwrap_or(f64::INFINITY),
            first: None,
            intake: None,
            source: None,
            barred: Vec::new(),
            mark: None,
            accused: Vec::new(),
            was_pardoned: false,
            has_failed: false,
        }
    }
}

#[cfg(test)]
mod tests;
