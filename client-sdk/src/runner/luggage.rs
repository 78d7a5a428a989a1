//! A task's blobs, in a runner: those that it came with, and those that it leaves for the host.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use jinni_compute::wire;
use jinni_proto::{
    BlobId, limits,
    v1::{self, Handle, HostRef, Outcome, RunnerSetup, Task},
};

use super::serve::path;
use crate::{
    Blob,
    blob::{Handles, Packed},
};

pub(super) struct Luggage {
    host: HostRef,
    store: PathBuf,
    results: PathBuf,
    /// Blobs on other hosts that the latest such output named. They stay kept there, so that the
    /// task's client has time to claim them.
    passed_on: Handles,
}

impl Luggage {
    pub fn new(setup: &RunnerSetup) -> Self {
        let (id, name) = (setup.host_id.clone(), setup.host_name.clone());
        Self {
            host: HostRef { id, name, addresses: setup.addresses.clone(), bandwidth_mbit: 0.0 },
            store: path(&setup.blobs),
            results: path(&setup.results),
            passed_on: Handles::default(),
        }
    }

    pub fn unpack(&self, task: Task) -> io::Result<Packed> {
        let id = |blob: &v1::Blob| BlobId::from_wire(Some(blob)).map_err(io::Error::other);
        let file = |blob| self.store.join(jinni_store::file_name(blob));
        let at_hand = |blob| id(blob).map(|blob| Blob::at_hand(blob, || file(blob), &self.host));
        let handles = task.named_blobs().map(at_hand).collect::<io::Result<Vec<_>>>()?.into();
        let bytes = match &task.large_body {
            Some(blob) => jinni_store::map_file(&file(id(blob)?))?,
            None => task.body,
        };
        Ok(Packed { bytes, handles })
    }

    /// `given` are the blobs that the task came with.
    pub fn pack(&mut self, id: u64, output: Packed, given: &Handles) -> io::Result<Outcome> {
        let Packed { bytes, handles } = output;
        let mut outcome =
            Outcome { id, value: bytes, handles: handles.to_wire(), ..<_>::default() };
        if outcome.value.len() <= limits::INLINE_BYTES && outcome.handles.is_none() {
            return Ok(outcome);
        }
        let mut files = scopeguard::guard(Vec::new(), |files: Vec<PathBuf>| {
            files.into_iter().for_each(|file| drop(fs::remove_file(file)));
        });
        let mut create =
            |blob| File::create(files.push_mut(self.results.join(wire::result_name(id, blob))));
        if outcome.value.len() > limits::INLINE_BYTES {
            let (blob, value) =
                (BlobId::transient(outcome.value.len()), std::mem::take(&mut outcome.value));
            create(blob)?.write_all(&value)?;
            outcome.large_value = Some(Box::new(blob.to_wire()));
        }
        let given: std::collections::HashSet<_> = given.blobs().iter().map(Blob::id).collect();
        let mut passed_on = Vec::new();
        let named = outcome.handles.iter_mut().flat_map(|it| &mut it.handles);
        for (blob, Handle { holder, .. }) in handles.blobs().iter().zip(named) {
            match blob.parcel().original() {
                _ if given.contains(&blob.id()) => {}
                Some(original) => original.copy_to(&mut create(blob.id())?)?,
                None => {
                    *holder = blob.parcel().holders().into_iter().next();
                    passed_on.push(blob.clone());
                }
            }
        }
        if !passed_on.is_empty() {
            self.passed_on = passed_on.into();
        }
        files.clear();
        Ok(outcome)
    }
}
