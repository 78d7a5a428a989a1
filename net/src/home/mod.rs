//! The state folder: this machine's membership, keys and remembered locators.
//!
//! ```text
//! credential                 the token that this machine joined with
//! grids/<grid>/authority     the admin's key; never removed
//! grids/<grid>/invited       exists once a token has been given out
//! grids/<grid>/users         whom the admin has invited
//! grids/<grid>/revoked       whom the admin has revoked, as far as this machine has heard
//! grids/<grid>/locators      where lookups were last seen
//! nodes/<machine>-<role>/    one serving process: its key, lock and caches
//! ```
//!
//! Each file but the token, which has its own, begins with a line that names its format.

mod backup;
mod users;

use std::{
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::{
        fd::OwnedFd,
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            fs::DirBuilderExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use jinni_proto::GridId;

pub use self::{
    backup::{Backup, BackupError},
    users::User,
};
use crate::{
    Authority, Credential, CredentialError, NodeKey, Role, Token, TokenError,
    revocations::MAX_REVOKED,
};

const FORMAT_LINE: &str = "jinni-state 1";
const MAX_LOCATORS: usize = 64;

/// The state folder could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    /// There is nowhere to keep state.
    #[error("this account has no home folder; set JINNI_HOME to a folder for Jinni's state")]
    NoFolder,
    /// The file system refused.
    #[error("cannot use {}: {cause}; JINNI_HOME can name another state folder", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file is not as this release writes it.
    #[error("{} is damaged, or a later Jinni wrote it; restore it, or upgrade Jinni", .0.display())]
    Format(PathBuf),
    /// The stored credential is unusable.
    #[error("the credential in {} is unusable; run `jinni leave`, then join again", .0.display())]
    Stored(PathBuf),
    /// `JINNI_TOKEN` is unusable.
    #[error("JINNI_TOKEN: {0}")]
    Environment(TokenError),
    /// Joining would drop a grid that others may rely on.
    #[error("this machine is in grid {}; run `jinni leave` first to join another", .0.short())]
    InAnotherGrid(GridId),
    /// There is no grid to invite anyone to.
    #[error(
        "this machine is in no grid; create one with `jinni up`, or join one with `jinni join TOKEN`"
    )]
    NoGrid,
    /// Only the admin can invite, revoke, and back up the key.
    #[error("only the admin of grid {} can do that; run this on the machine that created it", .0.short())]
    NotAdmin(GridId),
    /// The list of revoked users is full.
    #[error("a grid can revoke {MAX_REVOKED} users; create a new grid")]
    TooManyRevoked,
    /// The user is an admin.
    #[error("an admin cannot be revoked, since it has the grid's key; create a new grid instead")]
    Irrevocable,
    /// A backup could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Unsaved {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The grid's key is not here.
    #[error("this machine did not create grid {}, so it needs a token to join", .0.short())]
    NotFounder(GridId),
    /// A key or certificate could not be made.
    #[error(transparent)]
    Credential(#[from] CredentialError),
}

/// A state folder. Only its owner can read what it holds.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

/// A serving process's own folder and key. No other process gets them until this is dropped.
pub struct Seat {
    /// The key, the same as on the last run.
    pub key: NodeKey,
    /// Where to keep caches.
    pub folder: PathBuf,
    _lock: OwnedFd,
}

impl Home {
    /// The folder that `JINNI_HOME` names, or else the platform's place for a program's data.
    pub fn locate() -> Result<Self, HomeError> {
        let chosen = env::var_os("JINNI_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let usual = || Some(directories::BaseDirs::new()?.data_local_dir().join("jinni"));
        let folder = chosen.or_else(usual).ok_or(HomeError::NoFolder)?;
        std::path::absolute(&folder).map(Self).map_err(at(&folder))
    }

    /// The state folder at `path`, which is made when first needed.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The grid to use: the one in `JINNI_TOKEN`, or else the one joined. The locators are those
    /// remembered, then the token's own. Its credential keeps its list of revoked users here.
    pub fn membership(&self) -> Result<Option<Token>, HomeError> {
        let mut token = match env::var_os("JINNI_TOKEN").filter(|text| !text.is_empty()) {
            Some(text) => Some(text.to_string_lossy().parse().map_err(HomeError::Environment)?),
            None => self.joined()?,
        };
        if let Some(Token { credential, locators }) = &mut token {
            let grid = credential.grid();
            *locators = merge(&self.locators(grid), locators);
            let stored = self.revoked(grid)?;
            credential.revocations = credential.revocations.kept_in(self.clone(), grid, stored);
        }
        Ok(token)
    }

    /// Creates a grid, with this machine as its admin, in place of any that it is in.
    pub fn create_grid(&self) -> Result<Token, HomeError> {
        let authority = Authority::generate()?;
        let (grid, mut credential) = (authority.grid(), authority.issue("admin", Role::Admin)?);
        write_lines(&self.grid_file(grid, "authority"), &[BASE64.encode(authority.secret())])?;
        self.enrol(grid, vec![User::from(&credential)])?;
        credential.revocations = credential.revocations.kept_in(self.clone(), grid, <_>::default());
        let token = Token { credential, locators: Vec::new() };
        write(&self.credential_file(), &token.reveal())?;
        Ok(token)
    }

    /// Makes a token for a new user of this machine's grid.
    pub fn invite(&self, name: &str, role: Role) -> Result<Token, HomeError> {
        let Token { credential, locators } = self.membership()?.ok_or(HomeError::NoGrid)?;
        let grid = credential.grid();
        let authority = self.authority(grid)?.ok_or(HomeError::NotAdmin(grid))?;
        let credential = authority.issue(name, role)?;
        write_lines(&self.grid_file(grid, "invited"), &[])?;
        self.enrol(grid, vec![User::from(&credential)])?;
        Ok(Token { credential, locators })
    }

    /// Joins the token's grid, and returns the credential now in use. It replaces a grid only if
    /// this machine created that one and never invited anyone.
    pub fn join(&self, mut token: Token) -> Result<Credential, HomeError> {
        let grid = token.credential.grid();
        self.check_free_to_join(grid)?;
        if let Some(authority) = self.authority(grid)? {
            token.credential = authority.issue("admin", Role::Admin)?;
            self.enrol(grid, vec![User::from(&token.credential)])?;
        }
        write(&self.credential_file(), &token.reveal())?;
        Ok(token.credential)
    }

    /// A token for a grid that this machine created, and has perhaps left.
    pub fn founder_token(&self, grid: GridId) -> Result<Token, HomeError> {
        let authority = self.authority(grid)?.ok_or(HomeError::NotFounder(grid))?;
        Ok(Token { credential: authority.issue("admin", Role::Admin)?, locators: Vec::new() })
    }

    /// Forgets the credential, even a damaged one. Returns whether there was any.
    pub fn leave(&self) -> Result<bool, HomeError> {
        let path = self.credential_file();
        Ok(if_present(fs::remove_file(&path), &path)?.is_some())
    }

    /// Puts `locators` first among those that the next start will try.
    pub fn remember(&self, grid: GridId, locators: &[String]) -> Result<(), HomeError> {
        let known = self.locators(grid);
        if locators.iter().take(MAX_LOCATORS).all(|locator| known.contains(locator)) {
            return Ok(());
        }
        write_lines(&self.grid_file(grid, "locators"), &merge(locators, &known))
    }

    /// Claims the first free folder for a process in this `role`. The machine's name is part of
    /// the folder's, so that machines with a shared or copied home still have their own keys.
    pub fn seat(&self, role: &str) -> Result<Seat, HomeError> {
        let machine = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
        let mut number = 0;
        loop {
            number += 1;
            let folder = self.0.join("nodes").join(format!("{machine}-{role}-{number}"));
            make_private(&folder)?;
            if let Some(lock) = try_lock(&folder).map_err(at(&folder))? {
                return Ok(Seat { key: node_key(&folder)?, folder, _lock: lock });
            }
        }
    }

    /// Whether [`Home::join`] would leave `current` for another grid.
    pub fn would_give_up(&self, current: GridId) -> Result<bool, HomeError> {
        Ok(self.authority(current)?.is_some() && !self.grid_file(current, "invited").exists())
    }

    fn check_free_to_join(&self, grid: GridId) -> Result<(), HomeError> {
        if let Some(current) = self.joined()?.map(|token| token.credential.grid())
            && current != grid
            && !self.would_give_up(current)?
        {
            return Err(HomeError::InAnotherGrid(current));
        }
        Ok(())
    }

    fn joined(&self) -> Result<Option<Token>, HomeError> {
        let path = self.credential_file();
        let text = if_present(fs::read_to_string(&path), &path)?;
        text.map(|text| text.parse().map_err(|_| HomeError::Stored(path))).transpose()
    }

    fn authority(&self, grid: GridId) -> Result<Option<Authority>, HomeError> {
        read_secret(&self.grid_file(grid, "authority"), Authority::from_secret)
    }

    /// These are only hints, so an unreadable file counts as an empty one.
    fn locators(&self, grid: GridId) -> Vec<String> {
        read_lines(&self.grid_file(grid, "locators")).ok().flatten().unwrap_or_default()
    }

    fn credential_file(&self) -> PathBuf {
        self.0.join("credential")
    }

    fn grid_file(&self, grid: GridId, name: &str) -> PathBuf {
        self.0.join("grids").join(grid.to_string()).join(name)
    }
}

/// Keeps other processes from a seat until the descriptor is closed. `None` if one has it.
fn try_lock(folder: &Path) -> io::Result<Option<OwnedFd>> {
    let file = File::create(folder.join("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file.into())),
        Err(TryLockError::WouldBlock) => Ok(None),
        // Lustre and NFS are often mounted without locks. Only this machine's processes want the
        // seat, and among them a socket's name serves as well.
        Err(TryLockError::Error(_)) => {
            let hash = blake3::hash(folder.canonicalize()?.as_os_str().as_bytes());
            let name = SocketAddr::from_abstract_name(format!("jinni-seat-{hash}"))?;
            match UnixDatagram::bind_addr(&name) {
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => Ok(None),
                bound => bound.map(|socket| Some(socket.into())),
            }
        }
    }
}

fn node_key(folder: &Path) -> Result<NodeKey, HomeError> {
    let path = folder.join("key");
    if let Some(key) = read_secret(&path, NodeKey::from_secret)? {
        return Ok(key);
    }
    let key = NodeKey::generate()?;
    write_lines(&path, &[BASE64.encode(key.secret())])?;
    Ok(key)
}

fn merge(first: &[String], then: &[String]) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    first.iter().chain(then).filter(|it| seen.insert(*it)).take(MAX_LOCATORS).cloned().collect()
}

fn read_secret<T>(
    path: &Path,
    restore: fn(&[u8]) -> Result<T, CredentialError>,
) -> Result<Option<T>, HomeError> {
    let decode = |lines: Vec<String>| restore(&BASE64.decode(lines.concat()).ok()?).ok();
    read_lines(path)?.map(|lines| decode(lines).ok_or(HomeError::Format(path.into()))).transpose()
}

fn read_lines(path: &Path) -> Result<Option<Vec<String>>, HomeError> {
    let Some(text) = if_present(fs::read_to_string(path), path)? else { return Ok(None) };
    let mut lines = text.lines();
    if lines.next() != Some(FORMAT_LINE) {
        return Err(HomeError::Format(path.into()));
    }
    Ok(Some(lines.map(String::from).collect()))
}

fn write_lines(path: &Path, lines: &[String]) -> Result<(), HomeError> {
    write(path, &[&[FORMAT_LINE.to_owned()], lines].concat().join("\n"))
}

/// Replaces the file whole, with mode 0600.
fn write(path: &Path, text: &str) -> Result<(), HomeError> {
    let folder = path.parent().unwrap_or(path);
    make_private(folder)?;
    let replace = || {
        draft(folder, text)?.persist(path)?;
        File::open(folder)?.sync_all()
    };
    replace().map_err(at(path))
}

/// Makes a file of the user's choosing whole, with mode 0600, unless it exists.
fn write_new(path: &Path, text: &str) -> Result<(), HomeError> {
    let create = || {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        draft(folder, text)?.persist_noclobber(&path)?;
        File::open(folder)?.sync_all()
    };
    create().map_err(|cause| HomeError::Unsaved { path: path.into(), cause })
}

fn draft(folder: &Path, text: &str) -> io::Result<tempfile::NamedTempFile> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{text}")?;
    draft.as_file().sync_all().map(|()| draft)
}

fn make_private(folder: &Path) -> Result<(), HomeError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))
}

fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, HomeError> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(at(path)),
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> HomeError {
    move |cause| HomeError::Io { path: path.into(), cause }
}
