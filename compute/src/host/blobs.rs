//! The blobs of a host's tasks: those that they wait for, and those that they leave behind.

use jinni_proto::{
    BlobId, UserId,
    v1::{BlobWanted, Outcome, failure::Cause, from_host::Frame},
};
use jinni_store::{Error, Pin, Store};

use super::{Host, LaneKey};
use crate::{
    data::Word,
    dock,
    lane::{Held, Lane},
    runner::Runner,
};

impl Host {
    pub(super) fn on_word(&mut self, key: LaneKey, blob: BlobId, word: Word) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let is_program = lane.program.iter().any(|build| build.blob() == blob);
        match word {
            Word::Arrived => {
                lane.queue.extend(lane.arriving.extract_if(.., |held| held.is_ready()));
                self.wake(key);
            }
            Word::Wanted => {
                let task = lane.arriving.iter().find(|it| it.needs(blob)).map(|it| it.task.id);
                if is_program || task.is_some() {
                    let (blob, task) = (Some(blob.to_wire()), task.filter(|_| !is_program));
                    self.tell(key, |lane| {
                        Frame::BlobWanted(BlobWanted { lane, blob, host: None, task })
                    });
                }
            }
            Word::Trouble(error, retry) => {
                let could_fit =
                    matches!(error, Error::NoRoom(_)) && self.depot.store.could_hold(blob);
                if could_fit && self.will_free_room() {
                    let _ = retry.send(());
                } else if is_program {
                    self.refuse(key, format!("the program cannot be stored: {error}"));
                } else {
                    self.turn_away(key, blob, &error);
                }
            }
        }
    }

    /// Whether blobs that are in use will be let go with no help from any task that waits for room.
    fn will_free_room(&self) -> bool {
        self.runners.values().any(Runner::works_on_data)
            || self.lanes.values().any(Lane::will_free_room)
    }

    fn turn_away(&mut self, key: LaneKey, blob: BlobId, error: &Error) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        let doomed: Vec<_> = lane.arriving.extract_if(.., |held| held.needs(blob)).collect();
        for Held { task, .. } in doomed {
            self.fail(key, Outcome::failed(task.id, Cause::NoRoom, error.to_string()));
        }
    }
}

/// Takes the blobs that a task has made into the store, and pins all that its outcome names.
pub(super) fn collect(
    store: &Store,
    user: UserId,
    runner: &Runner,
    outcome: &Outcome,
) -> Result<Vec<Pin>, Error> {
    let take = |blob| {
        let pin = store.pin(user, BlobId::from_wire(Some(blob))?);
        if let Some(file) = runner.dock.take(outcome.id, pin.blob())? {
            pin.adopt(&file).inspect_err(|_| drop(std::fs::remove_file(&file)))?;
        }
        Ok(pin)
    };
    // All are tried, so that none is left lying.
    let pins: Vec<_> = dock::made_by(outcome).map(take).collect();
    pins.into_iter().collect()
}
