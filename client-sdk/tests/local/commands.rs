//! Commands as tasks.

use std::time::Duration;

use jinni::{
    Error, FailureKind,
    command::{Command, Trouble},
    event::EventKind,
};

use crate::grid;

#[jinni::task]
fn double(number: u32) -> u32 {
    2 * number
}

#[test]
fn commands_and_rust_tasks_share_a_grid() {
    let grid = grid();
    let commands =
        (0..20).map(|it| Command::shell("echo $JINNI_TASK; exit $1").arg(it.to_string()));
    for (output, number) in grid.per_host(1).map(commands).blocking().zip(0..) {
        let output = output.unwrap();
        assert_eq!((output.code(), output.success()), (Some(number), number == 0));
        assert_eq!(output.stdout().read().unwrap(), format!("{}\n", number + 1).as_str());
        assert_eq!(grid.submit(double(4)).wait().unwrap(), 8);
    }
    let threads = Command::shell("echo $OMP_NUM_THREADS > n").returns("n");
    let output = grid.whole_host().submit(threads).wait().unwrap();
    assert_eq!(output.file("n").unwrap().read().unwrap(), format!("{}\n", grid.slots()).as_str());
}

#[test]
fn a_command_that_cannot_start_is_an_error_and_one_that_times_out_is_not() {
    let grid = grid().timeout(Duration::from_millis(200));
    for missing in [Command::new("no-such-program"), Command::shell("no-such-program")] {
        let error = grid.submit(missing).wait().unwrap_err();
        assert!(matches!(&error, Error::Task(it) if it.kind == FailureKind::Unfit), "{error}");
        assert!(error.to_string().contains("no-such-program"), "{error}");
    }
    let output = grid.submit(Command::new("sleep").arg("300")).wait().unwrap();
    assert_eq!(output.trouble(), Some(Trouble::TimedOut));
}

#[test]
fn a_listener_hears_a_command_while_it_runs_and_can_cancel_it() {
    let (handle, events) = grid().quiet().submit_watched(Command::shell("echo up; sleep 300"));
    let is_up = |kind: &EventKind| matches!(kind, EventKind::Stdout(data) if *data == "up\n");
    assert!(events.blocking().any(|event| is_up(&event.kind)));
    handle.cancel();
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
}
