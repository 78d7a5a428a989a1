//! Makes a command of each row of arguments.

use std::{
    borrow::Cow,
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path, PathBuf},
};

use anyhow::ensure;
use jinni::command::{Base, Command, ROOT, inside, shown};

use super::{
    options::RecipeArgs,
    shell::{ShellLine, quoted},
    sources::Row,
    template::{Template, Values},
};

pub struct Recipe {
    /// With `is_shell`, one for the whole line.
    words: Vec<Template>,
    is_shell: bool,
    /// The inputs, the returns, and the base files.
    paths: Vec<Template>,
    input_count: usize,
    return_count: usize,
    tag: Option<Template>,
    variables: Vec<(OsString, OsString)>,
    workdir: Option<Template>,
    /// What a relative workdir is below.
    here: PathBuf,
    base_files: Vec<OsString>,
    setup: Option<OsString>,
}

/// A command whose files have not been looked at.
pub struct Draft {
    /// The command as a shell line.
    pub title: Vec<u8>,
    /// With its tab; empty for none.
    pub tag: Vec<u8>,
    pub number: u64,
    command: Command,
    inputs: Vec<Vec<u8>>,
    /// Each path on the host, and here.
    returns: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Recipe {
    /// `width` is the number of arguments in a row, unless that varies.
    pub fn new(words: &[OsString], args: RecipeArgs, width: Option<usize>) -> anyhow::Result<Self> {
        let mut words: Vec<_> = words.iter().map(|word| word.as_bytes()).collect();
        ensure!(!words.is_empty(), "there is no command before the arguments");
        ensure!(
            args.shell
                || !words[0].contains(&b' ')
                || words[0].starts_with(b"/")
                || words[0].starts_with(b"./"),
            "`{}` is one word, and no shell sees it; for a shell line, add --shell",
            shown(words[0])
        );
        ensure!(
            args.workdir.is_none() || args.basefile.is_empty() || args.setup.is_some(),
            "with --workdir, commands see the shared disk and no --basefile"
        );
        let has_placeholder = |word: &&[u8]| Template::parse(word, width, &[]).has_placeholder();
        if width != Some(0) && !words.iter().any(has_placeholder) {
            words.push(b"{}");
        }
        let line = words.join(&b' ');
        if args.shell {
            let document = memchr::memmem::find(&line, b"<<").map(|at| &line[at..]);
            let body = document.and_then(|it| it.splitn(2, |byte| *byte == b'\n').nth(1));
            ensure!(
                !body.is_some_and(|body| has_placeholder(&body)),
                "a placeholder cannot be quoted into or after a here-document; begin with x={{}} and use $x"
            );
            words = vec![&line];
        }

        let all = (args.transfer && width != Some(0)).then_some("{}".into());
        let inputs: Vec<_> = all.into_iter().chain(args.transferfile).collect();
        let beside = args.basefile.iter().filter(|_| args.workdir.is_none());
        let paths: Vec<_> =
            inputs.iter().chain(&args.returns).chain(beside).map(|it| it.as_bytes()).collect();
        let tag = args.tagstring.or((args.tag && width != Some(0)).then(|| "{}".into()));
        let base_paths: Vec<_> = args.basefile.iter().map(|it| it.as_bytes()).collect();
        Ok(Self {
            words: words.iter().map(|word| Template::parse(word, width, &paths)).collect(),
            is_shell: args.shell,
            paths: paths.iter().map(|path| Template::parse(path, width, &[])).collect(),
            input_count: inputs.len(),
            return_count: args.returns.len(),
            tag: tag.map(|tag| Template::parse(&with_tabs(tag.as_bytes()), width, &[])),
            variables: variables(&args.env)?,
            here: if args.workdir.is_some() { env::current_dir()? } else { PathBuf::new() },
            workdir: args.workdir.map(|it| Template::parse(it.as_os_str().as_bytes(), width, &[])),
            setup: args.setup.map(|line| beside_base_files(&line, &base_paths)),
            base_files: args.basefile,
        })
    }

    /// Reads the base files.
    pub fn base(&self) -> anyhow::Result<Option<Base>> {
        if self.base_files.is_empty() && self.setup.is_none() {
            return Ok(None);
        }
        Ok(Some(Base::new(&self.base_files)?.setup(self.setup.clone().unwrap_or_default())))
    }

    pub fn has_workdir(&self) -> bool {
        self.workdir.is_some()
    }

    pub fn draft(&self, row: &Row, number: u64) -> Draft {
        let (inputs, others) = self.paths.split_at(self.input_count);
        let here = Values { arguments: row, number, is_absolute: &[] };
        let mut arguments = Cow::Borrowed(row);
        for index in (0..row.len()).filter(|index| row[*index].starts_with(b"/")) {
            if inputs.iter().any(|input| input.begins_with(index, row.len())) {
                arguments.to_mut()[index].splice(..0, ROOT.bytes());
            }
        }
        let there = Values { arguments: &arguments, ..here };
        let is_absolute: Vec<_> =
            self.paths.iter().map(|path| path.words(&there)[0].starts_with(b"/")).collect();
        let there = Values { is_absolute: &is_absolute, ..there };

        let (mut command, title) = self.command(&there);
        command = self.variables.iter().fold(command, |it, (name, value)| it.env(name, value));
        let tag =
            self.tag.as_ref().map(|tag| [tag.words(&here).join(&b' '), b"\t".into()].concat());
        let workdir = |it: &Template| self.here.join(text(&it.words(&here).join(&b' ')));
        let both = |path: &Template| path.words(&there).into_iter().zip(path.words(&here));
        Draft {
            title,
            tag: tag.unwrap_or_default(),
            number,
            command: self.workdir.iter().map(workdir).fold(command, Command::workdir),
            inputs: inputs.iter().flat_map(|path| path.words(&here)).collect(),
            returns: others[..self.return_count].iter().flat_map(both).collect(),
        }
    }

    /// A file of this machine that a row's command names, and will not find in its scratch folder.
    pub fn unsent_file(&self, row: &Row) -> Option<String> {
        let is_absolute = &vec![false; self.paths.len()];
        let values = Values { arguments: row, number: 1, is_absolute };
        let expand = |all: &[Template]| Vec::from_iter(all.iter().flat_map(|it| it.words(&values)));
        let parts = |word: &[u8]| -> PathBuf {
            Path::new(text(word)).components().filter(|it| *it != Component::CurDir).collect()
        };
        let travelling: Vec<_> = expand(&self.paths).iter().map(|path| parts(path)).collect();
        let mut words = if self.is_shell { row.clone() } else { expand(&self.words) };
        // A program with no slash is looked for on the host's PATH.
        if !self.is_shell && words.first().is_some_and(|program| !program.contains(&b'/')) {
            words.remove(0);
        }
        let is_unsent = |path: PathBuf| {
            path.is_relative()
                && path.is_file()
                && !travelling.iter().any(|it| path.starts_with(it))
        };
        words.iter().find(|word| !self.has_workdir() && is_unsent(parts(word))).map(|it| shown(it))
    }

    fn command(&self, values: &Values<'_>) -> (Command, Vec<u8>) {
        if self.is_shell {
            let mut built = ShellLine::default();
            self.words.iter().for_each(|line| line.expand(values, |token| built.push(token)));
            let set = |it: Command, (name, value): &(_, Vec<u8>)| it.env(name, text(value));
            return (
                built.variables.iter().fold(Command::shell(text(&built.line)), set),
                built.title,
            );
        }
        let words: Vec<_> = self.words.iter().flat_map(|word| word.words(values)).collect();
        let title = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(&b' ');
        (Command::default().args(words.iter().map(|word| text(word))), title)
    }
}

impl Draft {
    /// Reads its input files.
    pub fn finish(self, base: Option<&Base>) -> Command {
        let mut command = base.into_iter().fold(self.command, Command::base);
        // First, so that a file that is edited while it is being read is not replaced.
        for (there, here) in &self.returns {
            command = command.returns_to(inside(Path::new(text(there))), text(here));
        }
        command = self.inputs.iter().map(|path| text(path)).fold(command, Command::input);
        command.labelled(self.number, self.title, self.tag)
    }
}

/// `\t` is a tab, as it is to GNU parallel.
fn with_tabs(text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for byte in text {
        let is_tab = *byte == b't' && bytes.pop_if(|last| *last == b'\\').is_some();
        bytes.push(if is_tab { b'\t' } else { *byte });
    }
    bytes
}

fn text(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

/// The line, with each absolute base file that it names at its place in the scratch folder.
fn beside_base_files(line: &OsStr, paths: &[&[u8]]) -> OsString {
    let is_absolute: Vec<_> = paths.iter().map(|path| path.starts_with(b"/")).collect();
    let values = Values { arguments: &[], number: 0, is_absolute: &is_absolute };
    OsString::from_vec(Template::parse(line.as_bytes(), Some(0), paths).words(&values).concat())
}

fn variables(given: &[OsString]) -> anyhow::Result<Vec<(OsString, OsString)>> {
    let mut variables = Vec::new();
    for given in given.iter().map(|it| it.as_bytes()) {
        if let Some(sign) = memchr::memchr(b'=', given) {
            variables.push((text(&given[..sign]).into(), text(&given[sign + 1..]).into()));
            continue;
        }
        for name in given.split(|byte| *byte == b',').map(text) {
            match env::var_os(name) {
                Some(value) => variables.push((name.into(), value)),
                None => eprintln!("jinni: --env: {} is not set here", shown(name.as_bytes())),
            }
        }
    }
    ensure!(
        variables.iter().all(|(name, _): &(OsString, _)| !name.is_empty()),
        "--env needs a name"
    );
    Ok(variables)
}
