//! What every hop needs to know about the generated messages.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

use crate::{
    limits::{CREDIT_BYTES, FAILURE_BYTES},
    v1,
};

impl v1::Program {
    /// Whether a host whose own executable has this label can run the program's tasks with it.
    pub fn is_preinstalled(&self, label: &str) -> bool {
        !label.is_empty() && self.preinstalled == label
    }
}

impl v1::Task {
    /// The size of the serialized task, wherever that travels.
    pub fn body_bytes(&self) -> u64 {
        self.body.len() as u64
            + self.blobs().filter(|it| it.transient).map(|it| it.size).sum::<u64>()
    }

    /// The blobs whose handles are in it.
    pub fn named_blobs(&self) -> impl Iterator<Item = &v1::Blob> + Clone {
        self.handles.iter().flat_map(|it| &it.handles).filter_map(|it| it.blob.as_ref())
    }

    /// Every blob that its host must have before it starts.
    pub fn blobs(&self) -> impl Iterator<Item = &v1::Blob> {
        self.large_body.as_deref().into_iter().chain(self.named_blobs())
    }

    /// Whether there is any such blob.
    pub fn has_blobs(&self) -> bool {
        self.large_body.is_some() || self.handles.is_some()
    }
}

impl v1::Reclaim {
    /// `heard` has the serial of each host's last message, and `followed` the host of each task
    /// whose listener has heard it start.
    pub fn new<'a>(
        lane: u64,
        wait: Duration,
        heard: impl Iterator<Item = (&'a Bytes, u64)>,
        followed: impl Iterator<Item = (&'a u64, &'a Bytes)>,
    ) -> Self {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        followed.for_each(|(task, host)| tasks.entry(host).or_default().push(*task));
        let heard = heard.filter(|(_, serial)| *serial != 0).map(|(host, serial)| v1::Heard {
            host: host.clone(),
            serial,
            followed: tasks.remove(host).unwrap_or_default(),
        });
        Self { lane, wait_nanos: wait.as_nanos() as u64, heard: heard.collect() }
    }
}

impl v1::Outcome {
    /// The outcome of a task that has no output. The message is cut to [`FAILURE_BYTES`].
    pub fn failed(id: u64, cause: v1::failure::Cause, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(FAILURE_BYTES));
        let failure = v1::Failure { cause: cause.into(), message, host: String::new() };
        Self { id, failure: Some(Box::new(failure)), ..Self::default() }
    }

    /// Whether its host keeps blobs for it until a receipt comes.
    pub fn has_blobs(&self) -> bool {
        self.large_value.is_some() || self.handles.is_some()
    }

    /// Whether the broker may try the task again, and then tells the client nothing of this.
    pub fn is_provisional(&self) -> bool {
        use v1::failure::Cause::{Killed, NoRoom, Unfit};
        self.failure.as_ref().is_some_and(|it| matches!(it.cause(), Killed | NoRoom | Unfit))
    }

    /// What went wrong, if anything did, in a lane with this policy.
    pub fn complaint(&self, policy: &v1::Policy) -> Option<String> {
        match &self.failure {
            Some(failure) => Some(failure.message.clone()),
            None => self.command_result(policy)?.complaint(),
        }
    }

    /// Whether it is a failure that another attempt might not be, in a lane that allows one.
    pub fn may_be_retried(&self, policy: &v1::Policy) -> bool {
        use v1::failure::Cause::{BlobLost, Encoding, UnknownTask};
        let cause = self.failure.as_ref().map(|failure| failure.cause());
        let is_lasting = matches!(cause, Some(BlobLost | Encoding | UnknownTask));
        !policy.at_most_once && !is_lasting && self.complaint(policy).is_some()
    }

    /// Names the host in its failure, if it has one.
    pub fn on(mut self, host: &str) -> Self {
        if let Some(failure) = &mut self.failure {
            failure.host = host.to_owned();
        }
        self
    }
}

impl v1::Output {
    /// How much of its lane's credit it takes.
    pub fn cost(&self) -> usize {
        self.data.len() + 128
    }
}

impl v1::Results {
    /// How much of their lane's credit they take. Small results are free, and need no receipt:
    /// the limit on tasks bounds them well enough.
    pub fn cost(&self) -> usize {
        let size = |outcome: &v1::Outcome| {
            let named = outcome.handles.iter().flat_map(|it| &it.handles).flat_map(|it| &it.blob);
            let mut large = outcome.large_value.as_deref().into_iter().chain(named);
            let first = large.find(|blob| blob.transient);
            first.map_or(outcome.value.len(), |it| it.size.min(CREDIT_BYTES as u64 / 4) as usize)
        };
        let bytes = self.outcomes.iter().map(size).sum();
        if bytes < 1024 * self.outcomes.len() { 0 } else { bytes }
    }
}

impl v1::HostState {
    /// As people, and the `host_state` attribute, say it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Paused => "paused",
            Self::Draining => "draining",
            Self::Drained => "drained",
        }
    }
}
