//! What every hop needs to know about a command's result.

use prost::Message;

use crate::v1::{CommandResult, Extent, Outcome, Policy, command_result::Trouble};

impl Outcome {
    /// The result in it, if its lane has commands and the result is small enough to be here.
    pub fn command_result(&self, policy: &Policy) -> Option<CommandResult> {
        let is_here = policy.command && self.failure.is_none() && self.large_value.is_none();
        is_here.then(|| CommandResult::decode(self.value.clone()).ok())?
    }
}

impl CommandResult {
    /// Whether the command exited with 0, and all that it was to give is here.
    pub fn is_success(&self) -> bool {
        (self.exit_code, self.signal, self.trouble) == (0, 0, Trouble::None.into())
    }

    /// How it ended, as in "exit status 2".
    pub fn ending(&self) -> String {
        match (self.explanation.as_str(), self.signal) {
            ("", 0) => format!("exit status {}", self.exit_code),
            ("", signal) => format!("killed by signal {signal}"),
            (explanation, _) => explanation.into(),
        }
    }

    /// How it ended and its last words, if it failed.
    pub fn complaint(&self) -> Option<String> {
        (!self.is_success()).then(|| match String::from_utf8_lossy(&self.last_words).trim() {
            "" => self.ending(),
            words => format!("{}: {words}", self.ending()),
        })
    }

    /// Its standard output and error, as far as they ride in the result and were not previewed.
    pub fn printed(&self) -> impl Iterator<Item = &[u8]> {
        [(&self.stdout, self.previewed_stdout), (&self.stderr, self.previewed_stderr)]
            .into_iter()
            .filter_map(|(extent, previewed)| extent.as_ref()?.inline.get(previewed as usize..))
    }
}

impl Extent {
    /// How many bytes it stands for.
    pub fn size(&self) -> u64 {
        if self.blob.is_some() { self.length } else { self.inline.len() as u64 }
    }
}

impl From<bytes::Bytes> for Extent {
    fn from(inline: bytes::Bytes) -> Self {
        Self { inline, ..Self::default() }
    }
}
