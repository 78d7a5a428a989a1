use jinni::{
    __private::{Registered, Registration},
    Error, FailureKind, TaskFailure,
    prelude::*,
};

use crate::{
    grid,
    tasks::{Act, Square},
};

fn failure<T: std::fmt::Debug>(result: Result<T, Error>) -> Box<TaskFailure> {
    match result {
        Err(Error::Task(failure)) => failure,
        other => panic!("expected a task's failure, not {other:?}"),
    }
}

#[test]
fn an_error_reaches_the_client_with_its_causes() {
    let failure = failure(grid().submit(Act::Fail("no such row\x1b[2J".into())).wait());
    assert_eq!(failure.kind, FailureKind::Error);
    assert_eq!(failure.message, "while acting: no such row\\u{1b}[2J");
    assert!(failure.to_string().starts_with("task local::tasks::Act failed on "));
}

#[test]
fn a_panic_reaches_the_client_and_the_runner_lives_on() {
    let grid = grid();
    let before = grid.submit(Act::Nothing).wait().unwrap();
    let failure = failure(grid.submit(Act::Panic("out of cheese".into())).wait());
    assert_eq!(failure.kind, FailureKind::Panic);
    assert!(
        failure.message.starts_with("out of cheese (at ") && failure.message.contains("tasks.rs:")
    );
    assert_eq!(grid.submit(Act::Nothing).wait().unwrap(), before);
}

#[test]
fn a_huge_message_is_cut_short() {
    let failure = failure(grid().submit(Act::Fail("é".repeat(5 << 20))).wait());
    assert!((16_000..=16_384).contains(&failure.message.len()));
}

#[test]
fn of_many_tasks_exactly_the_one_that_ends_its_process_fails() {
    let grid = grid();
    for (ending, expected) in [
        (Act::Abort, "SIGABRT"),
        (Act::Exit(3), "exit status: 3"),
        (Act::Exit(0), "exit status: 0"),
        (Act::Segfault, "SIGSEGV"),
        (Act::Overflow, "SIGSEGV"),
        (Act::KillSelf, "SIGKILL"),
    ] {
        let mut tasks: Vec<_> = (0..200).map(|_| Act::Nothing).collect();
        tasks[120] = Act::PrintError("last words\n".into()).then(ending);
        let mut results: Vec<_> = grid.map(tasks).blocking().collect();
        let crash = failure(results.remove(120));
        assert_eq!(crash.kind, FailureKind::Crash);
        assert!(
            crash.message.contains(expected) && crash.message.ends_with("last words"),
            "{crash}"
        );
        assert!(results.iter().all(Result::is_ok));
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Stranger;

impl Task for Stranger {
    type Output = ();
    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        Ok(())
    }
}

/// Known to the client, and missing from the runner's table.
impl Registered for Stranger {
    fn registration() -> &'static Registration {
        static REGISTRATION: Registration = Registration::of::<Stranger>();
        &REGISTRATION
    }
}

#[test]
fn an_unknown_task_is_named_and_harms_no_other() {
    let grid = grid();
    let (stranger, square) = (grid.submit(Stranger), grid.submit(Square(4)));
    let failure = failure(stranger.wait());
    assert_eq!(
        (failure.task, failure.kind),
        ("local::failures::Stranger", FailureKind::UnknownTask)
    );
    assert_eq!(square.wait().unwrap(), 16);
}
