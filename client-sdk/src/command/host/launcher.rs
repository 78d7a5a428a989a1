//! Finds a command's program, and starts it in its environment.

use std::{
    collections::HashMap,
    env,
    ffi::{CStr, CString, OsStr},
    fs::File,
    io::{self, PipeReader, Read},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use rustix::{
    fs::{Access, access},
    io::Errno,
    process::Pid,
};

use super::{
    Refusal,
    spawn::{Launch, Spawner},
};
use crate::command::paths::{as_path, shown};

pub(super) const SHELL: &CStr = c"/bin/sh";
const DEFAULT_PATH: &[u8] = b"PATH=/usr/local/bin:/usr/bin:/bin";

/// A command, as far as starting it goes.
pub(super) struct Order<'a> {
    pub words: &'a [Bytes],
    pub environment: &'a [Bytes],
    pub folder: &'a Path,
    /// `JINNI_SETUP`.
    pub setup: Option<&'a Path>,
    pub number: u64,
}

pub(super) struct Launcher {
    spawner: Spawner,
    inherited: Vec<CString>,
    /// Programs by search path and name. Each search would cost a system call for each folder.
    found: HashMap<(Vec<u8>, Vec<u8>), PathBuf>,
}

impl Launcher {
    pub fn new(host: &str) -> Self {
        let own = env::vars_os().map(|(name, value)| variable(name.as_bytes(), value.as_bytes()));
        let inherited = own.chain([variable(b"JINNI_HOST", host.as_bytes())]).flatten().collect();
        Self { spawner: Spawner::new(), inherited, found: HashMap::new() }
    }

    /// A new job sees the programs that have been installed since the last.
    pub fn forget_programs(&mut self) {
        self.found.clear();
    }

    /// Returns the process, and the pipes from its standard output and error.
    pub fn launch(&mut self, order: &Order<'_>) -> Result<(Pid, [PipeReader; 2]), Refusal> {
        let name = order.words.first().ok_or(Refusal::Invalid("it names no program".into()))?;
        let own = self.own_variables(order)?;
        let is_replaced = |old: &CStr| own.iter().any(|new| name_of(new) == name_of(old));
        let inherited = self.inherited.iter().map(CString::as_c_str).filter(|it| !is_replaced(it));
        let environment: Vec<_> = own.iter().map(CString::as_c_str).chain(inherited).collect();
        let program = find(&mut self.found, name, search_path(&environment), order.folder)?;

        let words = order.words.iter().map(|word| text(word)).collect::<Result<Vec<_>, _>>()?;
        let mut words: Vec<_> = words.iter().map(CString::as_c_str).collect();
        let [executable, folder] =
            [&program, order.folder].map(|it| text(it.as_os_str().as_bytes()));
        let (executable, folder) = (executable?, folder?);
        let pipe = || io::pipe().map_err(Refusal::because("it cannot make a pipe"));
        let ((stdout, stdout_end), (stderr, stderr_end)) = (pipe()?, pipe()?);
        let output = [stdout_end.as_fd(), stderr_end.as_fd()];
        let mut spawn = |program: &CStr, words: &[&CStr]| {
            let (environment, folder) = (&environment, &folder);
            self.spawner.spawn(&Launch { program, words, environment, folder, output })
        };
        let mut spawned = spawn(&executable, &words);
        let errno = |spawned: &io::Result<_>| Errno::from_io_error(spawned.as_ref().err()?);
        // A script with no `#!` line is the shell's, as it is to `execvp`.
        if errno(&spawned) == Some(Errno::NOEXEC) && !is_binary(&program) {
            words.splice(..1, [SHELL, &executable]);
            spawned = spawn(SHELL, &words);
        }
        let name = shown(name);
        let refusal = match errno(&spawned) {
            Some(Errno::TOOBIG) => Refusal::Invalid("its arguments are too long".into()),
            Some(Errno::NOENT) if program.exists() => Refusal::Unfit(format!(
                "it lacks the interpreter of `{name}`, or that script's lines end in CRLF"
            )),
            Some(Errno::NOENT) => Refusal::Unfit(format!("it has no file `{name}`")),
            _ => match spawned {
                Ok(process) => return Ok((process, [stdout, stderr])),
                Err(cause) => Refusal::Unfit(format!("it cannot run `{name}`: {cause}")),
            },
        };
        self.found.clear();
        Err(refusal)
    }

    /// Those that this command has in place of the runner's, each name once.
    fn own_variables(&self, order: &Order<'_>) -> Result<Vec<CString>, Refusal> {
        let mut own = vec![
            variable(b"JINNI_TASK", order.number.to_string().as_bytes())?,
            variable(b"PWD", order.folder.as_os_str().as_bytes())?,
        ];
        for given in order.environment.iter().rev() {
            let given = text(given)?;
            own.extend(own.iter().all(|it| name_of(it) != name_of(&given)).then_some(given));
        }
        if let Some(setup) = order.setup.map(|setup| setup.as_os_str().as_bytes()) {
            let all: Vec<_> = own.iter().chain(&self.inherited).map(CString::as_c_str).collect();
            let path = variable(b"PATH", &[setup, b"/bin:", search_path(&all)].concat())?;
            own.retain(|it| !matches!(name_of(it), b"PATH" | b"JINNI_SETUP"));
            own.extend([path, variable(b"JINNI_SETUP", setup)?]);
        }
        Ok(own)
    }
}

fn find(
    found: &mut HashMap<(Vec<u8>, Vec<u8>), PathBuf>,
    name: &[u8],
    search_path: &[u8],
    folder: &Path,
) -> Result<PathBuf, Refusal> {
    if name.contains(&b'/') {
        return Ok(folder.join(as_path(name)));
    }
    let key = (search_path.to_vec(), name.to_vec());
    if let Some(program) = found.get(&key) {
        return Ok(program.clone());
    }
    let places = env::split_paths(OsStr::from_bytes(search_path));
    let program = places
        .map(|place| folder.join(place).join(as_path(name)))
        .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
        .ok_or_else(|| Refusal::Unfit(format!("it has no command `{}`", shown(name))))?;
    // A search path may name the scratch folder, which is another for the next command.
    if !program.starts_with(folder) {
        found.insert(key, program.clone());
    }
    Ok(program)
}

fn search_path<'a>(environment: &[&'a CStr]) -> &'a [u8] {
    let variables = environment.iter().map(|it| it.to_bytes()).chain([DEFAULT_PATH]);
    variables.into_iter().find_map(|it| it.strip_prefix(b"PATH=")).unwrap_or_default()
}

fn is_binary(program: &Path) -> bool {
    let mut start = [0; 64];
    let count = File::open(program).and_then(|mut file| file.read(&mut start));
    count.map_or(true, |count| start[..count].contains(&0))
}

fn name_of(variable: &CStr) -> &[u8] {
    variable.to_bytes().split(|byte| *byte == b'=').next().unwrap_or_default()
}

fn variable(name: &[u8], value: &[u8]) -> Result<CString, Refusal> {
    text(&[name, b"=", value].concat())
}

fn text(bytes: &[u8]) -> Result<CString, Refusal> {
    CString::new(bytes).map_err(|_| Refusal::Invalid("it has a zero byte in an argument".into()))
}
