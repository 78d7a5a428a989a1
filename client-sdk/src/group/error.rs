//! Who takes part in a group, and how waiting for them fails.

use std::fmt;

/// Someone who sends and receives values in a group. A rank converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    /// The program or task that started the members.
    Owner,
    /// The member with this rank.
    Rank(usize),
}

impl From<usize> for Party {
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner => f.write_str("the group's owner"),
            Self::Rank(rank) => write!(f, "rank {rank}"),
        }
    }
}

/// Why a call on a group failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// A party is out of reach, and the group cannot go on.
    #[error("{party} is lost: {reason}")]
    Lost {
        /// Who is lost.
        party: Party,
        /// Its host, and how the loss showed.
        reason: String,
    },
    /// A member's task failed, and the group cannot go on.
    #[error("rank {rank} has failed: {reason}")]
    Failed {
        /// Whose task failed.
        rank: usize,
        /// The task's error.
        reason: String,
    },
    /// What was waited for can no longer come.
    #[error("{} finished without {missing}", party.map_or("all others".into(), |it| it.to_string()))]
    Finished {
        /// Who was to send it; `None` if anyone might have.
        party: Option<Party>,
        /// What they did not do.
        missing: String,
    },
    /// A party waited for a value from itself that it had not sent.
    #[error("{party} waits for itself without first {missing}")]
    WaitsForItself {
        /// Who waited.
        party: Party,
        /// What it did not do.
        missing: String,
    },
    /// Values came faster than they were received, until the limit.
    #[error("too much that {0} has sent lies unread")]
    Overflow(Party),
    /// A value does not survive serialization, or is of another type than was asked for.
    #[error("the value {name:?}: {message}")]
    Encoding {
        /// The value's name.
        name: String,
        /// What was wrong.
        message: String,
    },
    /// The rank is too high.
    #[error("a group of {size} has no rank {rank}")]
    NoSuchRank {
        /// The rank that was named.
        rank: usize,
        /// The size of the group.
        size: usize,
    },
    /// The messenger was used after its party's work had ended.
    #[error("this party has left its group")]
    Over,
    /// The caller is not a task that [`Group::start`](super::Group::start) started.
    #[error("this task is not a member of a group; start it with Group::start")]
    NotAMember,
}
