//! The owner's account of a live stream: what to send next, and what is ready to be written.
//!
//! I and P pictures are *anchors*, numbered from 1 in the order of coding.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use jinni::Bytes;

use super::{
    LiveReport,
    member::{Done, Update},
};
use crate::{Encoder, Error, Frame, Kind, Picture, Planner, RateControl, Stats};

pub struct Ledger {
    pub encoder: Encoder,
    pub report: LiveReport,
    planner: Planner,
    rate: RateControl,
    /// The most pictures that are out at once. The rate control hears of each exactly this many
    /// pictures after it was sent, so that timing has no effect on the stream.
    window: usize,
    /// By number, for the frames whose pictures are not yet written.
    read_at: BTreeMap<u64, Instant>,
    frames_read: u64,
    planned: VecDeque<(Picture, Frame)>,
    flights: VecDeque<Flight>,
    /// Written, with their bits, and not yet told to the rate control.
    unrecorded: VecDeque<(Picture, u64)>,
    anchors: u64,
    /// All that a new member needs, from an intra picture on, and how much of it has been sent.
    history: VecDeque<Update>,
    shared: usize,
}

/// A picture that is being coded.
pub struct Flight {
    pub picture: Picture,
    pub frame: Frame,
    /// The last anchor before it.
    pub anchor: u64,
    /// What lossy transit did to the frame.
    pub transit: Stats,
    is_sent: bool,
    is_in_history: bool,
    /// By their first band.
    answers: BTreeMap<usize, Done>,
    bands_left: usize,
}

impl Flight {
    /// The oldest anchor that it may be predicted from.
    fn oldest_needed(&self) -> u64 {
        self.anchor - u64::from(self.picture.kind == Kind::B)
    }
}

impl Ledger {
    pub fn new(encoder: Encoder) -> Self {
        Self {
            report: LiveReport::default(),
            planner: Planner::new(&encoder),
            rate: RateControl::new(&encoder),
            // One anchor's B pictures, beside the next anchor and its own, and one more in transit.
            window: 2 * (encoder.settings().b_frames as usize + 1) + 1,
            read_at: BTreeMap::new(),
            frames_read: 0,
            planned: VecDeque::new(),
            flights: VecDeque::new(),
            unrecorded: VecDeque::new(),
            anchors: 0,
            history: VecDeque::new(),
            shared: 0,
            encoder,
        }
    }

    pub fn wants_frame(&self) -> bool {
        self.planned.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.planned.is_empty() && self.flights.is_empty()
    }

    pub fn push(&mut self, frame: Frame, read_at: Instant) -> Result<(), Error> {
        let frame = Frame::new(self.encoder.format(), frame.bytes().clone())?;
        self.read_at.insert(self.frames_read, read_at);
        self.frames_read += 1;
        self.planned.extend(self.planner.push(frame));
        Ok(())
    }

    /// No more frames will come.
    pub fn flush(&mut self) {
        self.planned.extend(self.planner.finish());
    }

    pub fn next_to_send(&mut self) -> Option<&mut Flight> {
        if self.flights.len() < self.window
            && let Some((mut picture, frame)) = self.planned.pop_front()
        {
            if self.flights.len() + self.unrecorded.len() == self.window
                && let Some((earlier, bits)) = self.unrecorded.pop_front()
            {
                self.rate.record(&earlier, bits);
            }
            self.rate.assign(&mut picture);
            self.flights.push_back(Flight {
                picture,
                frame,
                anchor: self.anchors,
                transit: Stats::default(),
                is_sent: false,
                is_in_history: picture.kind == Kind::B,
                answers: BTreeMap::new(),
                bands_left: self.encoder.bands(),
            });
            self.anchors += u64::from(picture.kind != Kind::B);
        }
        let flight = self.flights.iter_mut().find(|flight| !flight.is_sent)?;
        flight.is_sent = true;
        Some(flight)
    }

    pub fn receive(&mut self, answers: Vec<Done>) {
        for done in answers {
            if let Some(flight) =
                self.flights.iter_mut().find(|it| it.picture.number == done.number)
            {
                flight.bands_left -= done.bands.len();
                flight.answers.insert(done.bands.start, done);
            }
        }
        while let Some(flight) = self.flights.iter_mut().find(|flight| !flight.is_in_history)
            && flight.bands_left == 0
        {
            flight.is_in_history = true;
            let (anchor, kind) = (flight.anchor + 1, flight.picture.kind);
            let journals = flight.answers.values_mut().filter_map(|it| it.journal.take()).collect();
            // This flight is among them, so the anchor before it stays for any B pictures to come.
            let unfinished = self.flights.iter().map(Flight::oldest_needed);
            let keep_from = unfinished.min().unwrap_or(0);
            self.history.push_back(Update { anchor, kind, journals, keep_from });
            let start =
                self.history.iter().rposition(|it| it.kind == Kind::I && it.anchor <= keep_from);
            let forgotten = start.unwrap_or(0).min(self.shared);
            self.history.drain(..forgotten);
            self.shared -= forgotten;
        }
    }

    pub fn next_update(&mut self) -> Option<&Update> {
        self.history.get(self.shared).inspect(|_| self.shared += 1)
    }

    pub fn next_output(&mut self) -> Option<Bytes> {
        let flight = self.flights.pop_front_if(|flight| flight.bands_left == 0)?;
        let chunk =
            self.encoder.join(&flight.picture, flight.answers.into_values().map(|it| it.part));
        self.unrecorded.push_back((flight.picture, chunk.stats.bits));
        self.report.stats += chunk.stats;
        self.report.transit += flight.transit;
        self.report.delays.add(self.read_at.remove(&flight.picture.number)?.elapsed());
        Some(chunk.bytes)
    }

    /// The members are new: they need the references again, and whatever was left unfinished.
    pub fn recall(&mut self) {
        self.shared = 0;
        for flight in self.flights.iter_mut().filter(|flight| flight.bands_left > 0) {
            (flight.is_sent, flight.bands_left) = (false, self.encoder.bands());
            flight.answers.clear();
        }
    }

    /// What follows the last picture.
    pub fn end(&mut self) -> Result<Bytes, Error> {
        let end = self.encoder.end();
        self.report.stats += end.stats;
        if self.frames_read == 0 { Err(Error::NoFrames) } else { Ok(end.bytes) }
    }
}
