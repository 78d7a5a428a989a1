//! What every hop needs to know about the generated messages.

use crate::{limits::FAILURE_BYTES, v1};

impl v1::Program {
    /// Whether a host whose own executable has this label can run the program's tasks with it.
    pub fn is_preinstalled(&self, label: &str) -> bool {
        !label.is_empty() && self.preinstalled == label
    }
}

impl v1::Task {
    /// The size of the serialized task, wherever that travels.
    pub fn body_bytes(&self) -> u64 {
        self.large_body.as_ref().map_or(self.body.len() as u64, |blob| blob.size)
    }
}

impl v1::Outcome {
    /// The outcome of a task that has no output. The message is cut to [`FAILURE_BYTES`].
    pub fn failed(id: u64, cause: v1::failure::Cause, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(FAILURE_BYTES));
        let failure = v1::Failure { cause: cause.into(), message, host: String::new() };
        Self { id, failure: Some(Box::new(failure)), ..Self::default() }
    }
}
