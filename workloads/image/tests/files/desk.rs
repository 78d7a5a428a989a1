//! A folder of files to work on, and a grid.

use std::{
    fs,
    path::{Path, PathBuf},
};

use jinni::Grid;
use jinni_image::{Chain, Error, Job, Options, Summary};
use tempfile::TempDir;

pub struct Desk {
    folder: TempDir,
    pub grid: Grid,
}

impl Desk {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), grid: Grid::local_blocking().unwrap() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Every file, hidden ones too, in order.
    pub fn names(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.folder()).sort_by_file_name();
        let files = entries.into_iter().map(Result::unwrap).filter(|it| !it.file_type().is_dir());
        files
            .map(|it| it.path().strip_prefix(self.folder()).unwrap().display().to_string())
            .collect()
    }

    /// Writes a PAM file of noise.
    pub fn noise(&self, name: &str, width: usize, height: usize, samples: usize, bits: usize) {
        let white = (1 << bits) - 1;
        let size = format!("WIDTH {width}\nHEIGHT {height}\nDEPTH {samples}\nMAXVAL {white}");
        let mut pixels = vec![0; width * height * samples * bits / 8];
        fastrand::Rng::with_seed(pixels.len() as u64).fill(&mut pixels);
        self.write(name, [format!("P7\n{size}\nENDHDR\n").into_bytes(), pixels].concat());
    }

    pub fn run(
        &self,
        from: &str,
        to: &str,
        chain: &Chain,
        mut options: Options,
    ) -> Result<Summary, Error> {
        options.force = true;
        let job = Job::new(self.path(from), self.path(to), chain, options)?;
        Ok(job.run(&self.grid, |_| {})?.summary)
    }

    /// Takes `IN OUT OP...`, as the command does.
    pub fn attempt(&self, line: &str) -> Result<Summary, Error> {
        let words = Vec::from_iter(line.split_whitespace());
        self.run(words[0], words[1], &Chain::parse(&words[2..])?, Options::default())
    }

    #[track_caller]
    pub fn image(&self, line: &str) -> Summary {
        self.attempt(line).unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    /// The job fails with this reason, and leaves no file.
    #[track_caller]
    pub fn assert_refused(&self, line: &str, reason: &str) {
        let before = self.names();
        let error = self.attempt(line).expect_err(line).to_string();
        assert!(error.contains(reason), "{line}: {error}");
        assert_eq!(self.names(), before);
    }

    /// A file's samples, in reading order.
    #[track_caller]
    pub fn samples(&self, name: &str) -> Vec<u16> {
        let shape = self.image(&format!("{name} samples.pam")).output;
        let file = self.read("samples.pam");
        fs::remove_file(self.path("samples.pam")).unwrap();
        let samples = file[file.len() - shape.bytes()..].chunks(shape.depth.bits() as usize / 8);
        samples.map(|bytes| bytes.iter().fold(0, |sum, byte| sum << 8 | u16::from(*byte))).collect()
    }
}
