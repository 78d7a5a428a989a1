use jinni::{Bytes, Error, FailureKind, prelude::*};
use serde::{Deserialize, Serialize, Serializer};

use crate::{grid, tasks::Square};

#[derive(Serialize, Deserialize)]
struct Echo(Bytes);

#[jinni::task]
impl Task for Echo {
    type Output = Bytes;
    async fn execute(self, _: TaskContext) -> TaskResult<Bytes> {
        Ok(self.0)
    }
}

fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&length.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes.into()
}

#[test]
fn arguments_and_results_of_any_size_arrive_intact() {
    const KIB: usize = 1 << 10;
    const MIB: usize = 1 << 20;
    let around_inline_limit = 256 * KIB - 8..256 * KIB + 2;
    let sizes: Vec<_> = [0, 1, MIB, 4 * MIB - 1, 4 * MIB + 1, 100 * MIB]
        .into_iter()
        .chain(around_inline_limit)
        .collect();
    let echoes = grid().map(sizes.iter().map(|size| Echo(noise(*size)))).blocking();
    assert!(echoes.map(Result::unwrap).eq(sizes.iter().map(|size| noise(*size))));
}

#[test]
fn many_tasks_may_carry_the_same_large_value() {
    let value = noise(300_000);
    let echoes = grid().map((0..200).map(|_| Echo(value.clone()))).blocking();
    assert_eq!(echoes.filter(|echo| echo.as_ref().unwrap() == &value).count(), 200);
}

#[derive(Debug, Deserialize)]
struct Unsendable(bool);

impl Serialize for Unsendable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            true => Err(serde::ser::Error::custom("it holds a socket")),
            false => serializer.serialize_newtype_struct("Unsendable", &false),
        }
    }
}

#[jinni::task]
impl Task for Unsendable {
    type Output = Unsendable;
    async fn execute(self, _: TaskContext) -> TaskResult<Self> {
        Ok(Self(true))
    }
}

#[test]
fn a_value_that_cannot_be_serialized_fails_its_own_task_only() {
    let tasks = [Unsendable(true).into(), Unsendable(false).into(), AnyTask::new(Square(3))];
    let results: Vec<_> = grid().map(tasks).blocking().collect();
    let [Err(Error::Encoding { message, .. }), Err(Error::Task(output)), Ok(square)] = &results[..]
    else {
        panic!("{results:?}");
    };
    assert!(message.contains("it holds a socket"), "{message}");
    assert!(output.kind == FailureKind::Encoding && output.message.contains("it holds a socket"));
    assert_eq!(square.downcast::<u64>().unwrap(), 9);
}

mod other {
    use jinni::prelude::*;

    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct Square(pub u64);

    #[jinni::task]
    impl Task for Square {
        type Output = String;
        async fn execute(self, cx: TaskContext) -> TaskResult<String> {
            Ok(format!("{} on {}", self.0, cx.host_name()))
        }
    }
}

#[test]
fn types_with_one_name_in_two_modules_are_told_apart() {
    let grid = grid();
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert_eq!(grid.submit(Square(3)).wait().unwrap(), 9);
    assert_eq!(grid.submit(other::Square(3)).wait().unwrap(), format!("3 on {machine}"));
}

/// Returns this many bytes, and first notes in a file that it has run.
#[derive(Serialize, Deserialize)]
struct Produce(usize, std::path::PathBuf);

#[jinni::task]
impl Task for Produce {
    type Output = Bytes;
    async fn execute(self, _: TaskContext) -> TaskResult<Bytes> {
        if self.0 > 0 {
            let mut log = std::fs::File::options().create(true).append(true).open(self.1)?;
            std::io::Write::write_all(&mut log, b".")?;
        }
        Ok(vec![0; self.0].into())
    }
}

#[test]
fn results_that_grow_unread_pause_their_own_map_and_no_other_work() {
    for size in [100_000, 1_000_000] {
        let (grid, folder) = (grid(), tempfile::tempdir().unwrap());
        let log = folder.path().join("log");
        let produced = || std::fs::metadata(&log).map_or(0, |it| it.len() as usize * size);
        let tasks = (0..).map(|index| Produce(if index < 6000 { 0 } else { size }, log.clone()));
        let mut results = grid.map_unordered(tasks).blocking();
        assert_eq!(results.by_ref().take(5000).count(), 5000);

        // Other work gets through, and in the end does so with the map standing still.
        crate::wait_until(|| produced() > 0);
        crate::wait_until(|| {
            let before = produced();
            assert_eq!(grid.map((0..5000).map(Square)).blocking().flatten().count(), 5000);
            produced() == before
        });
        assert!(produced() < (128 << 20) + grid.slots() * (8 << 20), "{} bytes", produced());
        assert_eq!(
            results.flatten().filter(|it| it.len() == size).take(200_000_000 / size).count(),
            200_000_000 / size
        );
    }
}
