//! Who has been invited, which only the admin knows, and who has been revoked.

use std::{collections::HashSet, fmt, fs::File, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use bytes::Bytes;
use jinni_proto::{GridId, UserId};

use super::{Home, HomeError, at, make_private, read_lines, write_lines};
use crate::{
    Credential, CredentialError, Role,
    revocations::{Entries, MAX_REVOKED},
};

const USERS: &str = "users";
const REVOKED: &str = "revoked";

/// Whoever has one token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// What the grid knows them by.
    pub id: UserId,
    /// What they may do.
    pub role: Role,
    /// What the admin called them. Several users may have one name.
    pub name: String,
}

impl From<&Credential> for User {
    fn from(credential: &Credential) -> Self {
        Self { id: credential.user(), role: credential.role(), name: credential.name().into() }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.id, self.role, self.name)
    }
}

impl FromStr for User {
    type Err = CredentialError;

    fn from_str(line: &str) -> Result<Self, CredentialError> {
        let read = || {
            let [id, role, name] = line.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
            Some(Self { id: id.parse().ok()?, role: Role::named(role)?, name: name.into() })
        };
        read().ok_or(CredentialError::Damaged)
    }
}

/// One line of the list of revoked users.
pub(super) struct Signed(UserId, Bytes);

impl fmt::Display for Signed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, BASE64.encode(&self.1))
    }
}

impl FromStr for Signed {
    type Err = CredentialError;

    fn from_str(line: &str) -> Result<Self, CredentialError> {
        let read = || {
            let (user, signature) = line.split_once(' ')?;
            Some(Self(user.parse().ok()?, BASE64.decode(signature).ok()?.into()))
        };
        read().ok_or(CredentialError::Damaged)
    }
}

impl Home {
    /// Those whom this machine has invited to the grid, or has read of in a backup, oldest first.
    pub fn users(&self, grid: GridId) -> Result<Vec<User>, HomeError> {
        self.records(grid, USERS)
    }

    /// Revokes users for good. The next [membership](Self::membership) has them in its list, and
    /// tells each node that it meets.
    pub fn revoke(&self, grid: GridId, users: &[UserId]) -> Result<(), HomeError> {
        let authority = self.authority(grid)?.ok_or(HomeError::NotAdmin(grid))?;
        if users.iter().any(|user| Role::is_admin(*user)) {
            return Err(HomeError::Irrevocable);
        }
        let mut entries = self.revoked(grid)?;
        for user in users {
            entries.insert(*user, authority.sign_revocation(*user)?);
        }
        if entries.len() > MAX_REVOKED {
            return Err(HomeError::TooManyRevoked);
        }
        self.keep_revocations(grid, &entries)
    }

    pub(crate) fn keep_revocations(&self, grid: GridId, list: &Entries) -> Result<(), HomeError> {
        self.keep_signed(grid, list.iter().map(|(user, it)| Signed(*user, it.clone())).collect())
    }

    pub(super) fn revoked(&self, grid: GridId) -> Result<Entries, HomeError> {
        Ok(self.signed(grid)?.into_iter().map(|Signed(user, it)| (user, it)).collect())
    }

    pub(super) fn signed(&self, grid: GridId) -> Result<Vec<Signed>, HomeError> {
        self.records(grid, REVOKED)
    }

    pub(super) fn keep_signed(&self, grid: GridId, list: Vec<Signed>) -> Result<(), HomeError> {
        self.add_records(grid, REVOKED, list)
    }

    pub(super) fn enrol(&self, grid: GridId, users: Vec<User>) -> Result<(), HomeError> {
        self.add_records(grid, USERS, users)
    }

    fn records<T: FromStr>(&self, grid: GridId, name: &str) -> Result<Vec<T>, HomeError> {
        let path = self.grid_file(grid, name);
        let lines = read_lines(&path)?.unwrap_or_default();
        let records: Result<_, _> = lines.iter().map(|line| line.parse()).collect();
        records.map_err(|_| HomeError::Format(path))
    }

    /// Adds those that the file lacks. Other processes may be doing the same.
    fn add_records(
        &self,
        grid: GridId,
        name: &str,
        records: Vec<impl ToString>,
    ) -> Result<(), HomeError> {
        let (path, lock) = (self.grid_file(grid, name), self.grid_file(grid, "lock"));
        make_private(lock.parent().unwrap_or(&lock))?;
        let turn = File::create(&lock).map_err(at(&lock))?;
        // Some file systems have no locks. There, two writers at one instant can lose a line.
        let _ = turn.lock();
        let mut lines = read_lines(&path)?.unwrap_or_default();
        let known: HashSet<_> = lines.iter().cloned().collect();
        let count = lines.len();
        lines.extend(records.iter().map(ToString::to_string).filter(|line| !known.contains(line)));
        if lines.len() > count { write_lines(&path, &lines) } else { Ok(()) }
    }
}
