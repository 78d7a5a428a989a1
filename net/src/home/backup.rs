//! A copy of all that makes a machine a grid's admin, as text.
//!
//! ```text
//! jinni-authority 1
//! key BASE64
//! user ID ROLE NAME
//! revoked ID BASE64
//! locator HOST:PORT
//! check BLAKE3-OF-THE-LINES-ABOVE
//! ```

use std::{path::Path, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use jinni_proto::GridId;

use super::{Home, HomeError, User, users::Signed, write_lines, write_new};
use crate::{Authority, Role, Token};

const MAGIC: &str = "jinni-authority";
const FORMAT: &str = "1";

/// The admin's key, and the names and revocations that go with it. It is a secret.
pub struct Backup {
    authority: Authority,
    users: Vec<User>,
    revoked: Vec<Signed>,
    locators: Vec<String>,
}

/// Why some text is not a usable backup. It never quotes the text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    /// It does not begin as a backup does.
    #[error("it is not a backup that `jinni authority backup` wrote")]
    NotABackup,
    /// Characters are missing or changed.
    #[error("the backup is cut short or has been changed")]
    Damaged,
    /// A later release made it.
    #[error("a later Jinni wrote the backup; upgrade Jinni here")]
    Format,
}

impl Backup {
    /// The grid whose key it holds.
    pub fn grid(&self) -> GridId {
        self.authority.grid()
    }

    /// Everyone whom it knows of.
    pub fn users(&self) -> &[User] {
        &self.users
    }

    /// The backup as text. This is not `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> String {
        let key = BASE64.encode(self.authority.secret());
        let mut lines = vec![format!("{MAGIC} {FORMAT}"), format!("key {key}")];
        lines.extend(self.users.iter().map(|user| format!("user {user}")));
        lines.extend(self.revoked.iter().map(|entry| format!("revoked {entry}")));
        lines.extend(self.locators.iter().map(|locator| format!("locator {locator}")));
        lines.push(check_line(lines.iter().map(String::as_str)));
        lines.join("\n")
    }

    /// Writes a file that only its owner can read. It never replaces one.
    pub fn save(&self, path: &Path) -> Result<(), HomeError> {
        write_new(path, &self.reveal())
    }
}

impl FromStr for Backup {
    type Err = BackupError;

    /// Editors and password managers add marks, blank lines and spaces, so those are ignored.
    fn from_str(text: &str) -> Result<Self, BackupError> {
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        match lines.first().and_then(|line| line.split_once(' ')) {
            Some((MAGIC, FORMAT)) => decode(&lines).ok_or(BackupError::Damaged),
            Some((MAGIC, _)) => Err(BackupError::Format),
            _ => Err(BackupError::NotABackup),
        }
    }
}

fn decode(lines: &[&str]) -> Option<Backup> {
    fn values<T: FromStr>(lines: &[&str], prefix: &str) -> Option<Vec<T>> {
        lines
            .iter()
            .filter_map(|line| line.strip_prefix(prefix))
            .map(|it| it.parse().ok())
            .collect()
    }
    let (_, lines) =
        lines.split_last().filter(|(last, rest)| **last == check_line(rest.iter().copied()))?;
    let key = BASE64.decode(values::<String>(lines, "key ")?.first()?).ok()?;
    Some(Backup {
        authority: Authority::from_secret(&key).ok()?,
        users: values(lines, "user ")?,
        revoked: values(lines, "revoked ")?,
        locators: values(lines, "locator ")?,
    })
}

fn check_line<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    format!("check {}", blake3::hash(lines.collect::<Vec<_>>().join("\n").as_bytes()))
}

impl Home {
    /// A backup of this machine's grid, of which it must be the admin.
    pub fn back_up(&self) -> Result<Backup, HomeError> {
        let Token { credential, locators } = self.membership()?.ok_or(HomeError::NoGrid)?;
        let grid = credential.grid();
        let authority = self.authority(grid)?.ok_or(HomeError::NotAdmin(grid))?;
        Ok(Backup { authority, users: self.users(grid)?, revoked: self.signed(grid)?, locators })
    }

    /// Makes this machine an admin of the backup's grid. It only adds to what is known here.
    pub fn restore(&self, backup: Backup) -> Result<(), HomeError> {
        let grid = backup.grid();
        self.check_free_to_join(grid)?;
        // A grid is named by its key, so one that is here and readable is this one.
        if self.authority(grid)?.is_none() {
            let key = BASE64.encode(backup.authority.secret());
            write_lines(&self.grid_file(grid, "authority"), &[key])?;
        }
        write_lines(&self.grid_file(grid, "invited"), &[])?;
        self.enrol(grid, backup.users)?;
        self.keep_signed(grid, backup.revoked)?;
        self.remember(grid, &backup.locators)?;
        let current = self.joined()?.map(|it| (it.credential.grid(), it.credential.role()));
        if current != Some((grid, Role::Admin)) {
            self.join(self.founder_token(grid)?)?;
        }
        Ok(())
    }
}
