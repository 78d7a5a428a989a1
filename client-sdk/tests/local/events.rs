use std::{collections::BTreeMap, sync::mpsc, time::Duration};

use jinni::{Error, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    grid,
    tasks::{Act, Square},
};

#[derive(Serialize, Deserialize)]
struct Found(u32);

/// Reports progress this many times.
#[derive(Serialize, Deserialize)]
struct Chatty(u32);

#[jinni::task]
impl Task for Chatty {
    type Output = u32;
    async fn execute(self, cx: TaskContext) -> TaskResult<u32> {
        println!("out");
        cx.emit(Found(7))?;
        eprintln!("err");
        (1..=self.0).for_each(|step| cx.progress(f64::from(step) / f64::from(self.0)));
        Ok(self.0)
    }
}

fn brief(event: Event) -> String {
    match event.kind {
        EventKind::Started { .. } => "started".into(),
        EventKind::Progress(done) => format!("progress {done}"),
        EventKind::Stdout(data) => format!("stdout {}", data.escape_ascii()),
        EventKind::Stderr(_) => "stderr".into(),
        EventKind::Emitted(value) => {
            assert!(value.downcast::<u32>().is_none());
            format!("found {}", value.downcast::<Found>().unwrap().0)
        }
        EventKind::Retried { .. } => "retried".into(),
        EventKind::Succeeded(output) => format!("gave {:?}", output.downcast::<u32>().ok()),
        EventKind::Failed(_) => "failed".into(),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// Rust writes a line to stderr in parts.
fn story(events: impl Iterator<Item = Event>) -> Vec<String> {
    let mut story: Vec<_> = events.map(brief).collect();
    story.dedup_by(|a, b| a == "stderr" && b == "stderr");
    story
}

#[test]
fn a_listener_and_a_stream_hear_the_same_story_in_order() {
    let grid = grid().quiet();
    let (sender, heard) = mpsc::channel();
    let (handle, events) =
        grid.with_listener(move |event| sender.send(event).unwrap()).submit_watched(Chatty(2));
    let expected = [
        "queued",
        "started",
        "stdout out\\n",
        "found 7",
        "stderr",
        "progress 0.5",
        "progress 1",
        "gave Some(2)",
    ];
    assert_eq!(
        story(events.blocking().inspect(|event| assert_eq!(event.task, handle.id()))),
        expected
    );
    assert_eq!(story(heard.iter()), expected);
    assert_eq!(handle.wait().unwrap(), 2);
}

#[test]
fn a_start_is_heard_while_the_task_still_runs_and_then_its_cancellation() {
    let (handle, events) = grid().submit_watched(Act::Await("/never".into()));
    let mut events = events.blocking();
    assert_eq!(story(events.by_ref().take(2)), ["queued", "started"]);
    handle.cancel();
    assert_eq!(story(events), ["cancelled"]);
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
}

#[test]
fn each_attempt_is_heard() {
    let grid = grid().quiet();
    let retried = ["queued", "started", "retried", "started", "retried", "started", "failed"];
    let (_handle, events) = grid.retries(2).submit_watched(Act::Fail("no".into()));
    assert_eq!(story(events.blocking()), retried);
    let (_handle, events) = grid.submit_watched(Act::Print("x\n".into()).then(Act::KillSelf));
    assert_eq!(
        story(events.blocking()).iter().filter(|it| *it != "stdout x\\n").collect::<Vec<_>>(),
        retried
    );
}

#[test]
fn every_task_of_a_job_has_its_own_whole_story() {
    let (watched, events) = grid().with_events();
    let map = watched.map((0..5000).map(Square));
    drop(watched);
    assert_eq!(map.blocking().count(), 5000);
    let mut stories = BTreeMap::<_, Vec<_>>::new();
    events
        .blocking()
        .for_each(|event| stories.entry(event.task.index()).or_default().push(brief(event)));
    assert!(stories.keys().copied().eq(0..5000));
    assert!(stories.values().all(|story| story == &["queued", "started", "gave None"]));
}

#[test]
fn a_stuck_listener_holds_up_no_result_and_later_hears_the_end() {
    let grid = grid().quiet();
    let (release, released) = mpsc::channel::<()>();
    let (sender, heard) = mpsc::channel();
    let handle = grid.submit_with(Chatty(3_000_000), move |event| {
        let _ = released.recv();
        sender.send(event).unwrap();
    });
    assert_eq!(handle.wait().unwrap(), 3_000_000);
    drop(release);
    let story = story(heard.iter());
    assert!(story.len() < 2000);
    assert_eq!(story[story.len() - 2..], ["progress 1", "gave Some(3000000)"]);
}

#[test]
fn a_panicking_listener_harms_nothing_and_goes_on_hearing() {
    let (sender, heard) = mpsc::channel();
    let handle = grid().submit_with(Square(3), move |event| {
        sender.send(event).unwrap();
        std::panic::resume_unwind(Box::new("a bad listener"));
    });
    assert_eq!(handle.wait().unwrap(), 9);
    assert_eq!(story(heard.iter()), ["queued", "started", "gave None"]);
}

#[test]
fn a_listener_hears_of_cancellation_before_the_grid_is_gone() {
    let (sender, heard) = mpsc::channel();
    drop(grid().submit_with(Act::Await("/never".into()), move |event| {
        std::thread::sleep(Duration::from_millis(20));
        sender.send(event).unwrap();
    }));
    assert_eq!(story(heard.try_iter()).last().unwrap(), "cancelled");
}

#[test]
fn hundreds_of_stuck_listeners_hold_up_no_other_task() {
    let grid = grid();
    let gate = std::sync::Arc::new(std::sync::RwLock::new(()));
    let _closed = gate.write().unwrap();
    for gate in std::iter::repeat_n(gate.clone(), 600) {
        grid.submit_with(Square(1), move |_| drop(gate.read())).wait().unwrap();
    }
    // Printing needs a thread too.
    assert!(grid.submit(Act::PrintError("\n".into())).wait().is_ok());
}
