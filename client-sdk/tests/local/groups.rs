//! Groups of one, which is all that the embedded grid has. The second tier has larger ones.

use std::time::Duration;

use futures::executor::block_on;
use jinni::{
    Bytes, Error,
    group::{GroupError, Party},
    prelude::*,
};
use serde::{Deserialize, Serialize};

use crate::grid;

#[derive(Serialize, Deserialize)]
enum Part {
    /// Answers each "word" and "times" from the owner, until an empty word.
    Repeat,
    /// Sends the owner this many MiB, and ends.
    Pour(usize),
    /// Reports in, and then never ends.
    Linger,
    Fail,
    Misuse,
    /// Starts `Pour` in a group of its own.
    Own,
}

#[jinni::task]
impl Task for Part {
    type Output = String;

    async fn execute(self, cx: TaskContext) -> TaskResult<String> {
        match self {
            Self::Repeat => loop {
                let values = cx.group()?.recv_all(["word", "times"]).await?;
                let answer = values.get::<String>("word")?.repeat(values.get("times")?);
                if answer.is_empty() {
                    return Ok("done".into());
                }
                cx.group()?.send(Party::Owner, "answer", &answer).await?;
            },
            Self::Pour(mib) => {
                let block = Bytes::from(vec![7; mib << 20]);
                cx.group()?.send(Party::Owner, "block", &block).await?;
                Ok("poured".into())
            }
            Self::Linger => {
                cx.group()?.send(Party::Owner, "process", &std::process::id()).await?;
                std::future::pending().await
            }
            Self::Fail => anyhow::bail!("out of cheese"),
            Self::Misuse => {
                let group = cx.group()?;
                group.barrier().await?;
                group.broadcast("number", &1).await?;
                let errors = [
                    group.recv::<String>("number").await.map(drop),
                    group.gather::<u8>("unsent").await.map(drop),
                    group.send(1, "number", &1).await,
                ];
                Ok(errors.map(|it| it.unwrap_err().to_string()).join("\n"))
            }
            Self::Own => {
                let running = cx.grid().allocate(1).await?.start(|_| Self::Pour(1))?;
                Ok(running.recv::<Bytes>("block").await?.len().to_string())
            }
        }
    }
}

fn start(part: fn() -> Part) -> jinni::group::Running<Part> {
    grid().allocate_blocking(1).unwrap().start(|_| part()).unwrap()
}

#[test]
fn the_owner_and_a_member_reuse_names_in_a_loop() {
    let running = start(|| Part::Repeat);
    block_on(async {
        for (word, times) in [("a", 3_usize), ("bc", 2), ("", 0)] {
            running.send(0, "times", &times).await.unwrap();
            running.broadcast("word", word).await.unwrap();
        }
        assert_eq!(running.recv::<String>("answer").await.unwrap(), "aaa");
        assert_eq!(running.gather::<String>("answer").await.unwrap(), ["bcbc"]);
    });
    assert_eq!(running.wait().unwrap(), ["done"]);
}

#[test]
fn what_a_member_sent_before_it_finished_arrives_and_nothing_more_is_waited_for() {
    let running = start(|| Part::Pour(70));
    assert_eq!(block_on(running.recv_from::<Bytes>(0, "block")).unwrap(), vec![7; 70 << 20]);
    let error = block_on(running.recv_from::<Bytes>(0, "block")).unwrap_err();
    assert_eq!(error.to_string(), "rank 0 finished without sending \"block\"");
}

#[test]
fn a_member_does_not_wait_for_an_owner_that_waits_for_it() {
    let error = start(|| Part::Repeat).wait().unwrap_err().to_string();
    assert!(error.contains("all others finished without sending \"times\""), "{error}");
}

#[test]
fn a_members_failure_fails_the_owners_wait_and_is_the_result() {
    let running = start(|| Part::Fail);
    let error = block_on(running.recv::<()>("anything")).unwrap_err();
    assert!(
        matches!(&error, Error::Group(GroupError::Failed { rank: 0, reason })
        if reason.contains("out of cheese")),
        "{error}"
    );
    assert!(matches!(running.wait(), Err(Error::Task(_))));
}

#[test]
fn misuse_is_an_error() {
    let errors = start(|| Part::Misuse).wait().unwrap().concat();
    for phrase in
        ["\"number\": it cannot be read", "waits for itself", "a group of 1 has no rank 1"]
    {
        assert!(errors.contains(phrase), "{errors}");
    }
    let outside = grid().submit(Part::Misuse).wait().unwrap_err().to_string();
    assert!(outside.contains("not a member of a group"), "{outside}");
}

#[test]
fn an_embedded_grid_refuses_a_group_that_it_could_never_have() {
    let grid = grid();
    assert!(matches!(grid.allocate_blocking(2), Err(Error::NoHost(_))));
    let error = grid.on("cores > 99999").unwrap().allocate_blocking(1).unwrap_err().to_string();
    assert!(error.contains("cores is"), "{error}");
    assert!(matches!(grid.on_hosts(|_| false).allocate_blocking(1), Err(Error::NoHost(_))));
    let nested = grid.allocate_blocking(1).unwrap().start(|_| Part::Own).unwrap().wait();
    assert!(nested.unwrap_err().to_string().contains("a group holds it"));
}

#[test]
fn a_task_owns_a_group() {
    assert_eq!(grid().submit(Part::Own).wait().unwrap(), (1 << 20).to_string());
}

#[tokio::test]
async fn a_host_is_held_until_its_group_is_dropped() {
    let grid = Grid::local().await.unwrap();
    let first = grid.allocate(1).await.unwrap();
    let mut second = std::pin::pin!(grid.allocate(1));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut second).await.is_err());
    drop(first);
    assert_eq!(second.await.unwrap().size(), 1);
}

#[test]
fn members_start_though_every_slot_is_busy_and_end_when_dropped() {
    let grid = grid();
    let group = grid.allocate_blocking(1).unwrap();
    let runs: Vec<_> = (0..=grid.slots()).map(|_| group.start(|_| Part::Linger).unwrap()).collect();
    let processes: Vec<u32> = runs.iter().map(|it| block_on(it.recv("process")).unwrap()).collect();
    drop(runs);
    let lives = |id: &u32| std::fs::read_link(format!("/proc/{id}/exe")).is_ok();
    crate::wait_until(|| !processes.iter().any(lives));
}
