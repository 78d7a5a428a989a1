//! A job's files under torn writes and damage, and its flow across a restart.

use std::{fs, path::Path, sync::Arc, time::Duration};

use futures::TryStreamExt;
use jinni_lookup::{Discovery, DiscoveryOptions};
use jinni_net::{Dialer, Identity};
use jinni_proto::{
    BlobId, JobId, UserId,
    v1::{
        CollectJob, Consignment, HostRef, JobDetail, JobPlan, Outcome, Output, Policy, Results,
        Start, Task, Tasks, consignment::Part, failure::Cause, job_summary::State,
        journal_entry::Entry, to_broker::Frame,
    },
};
use jinni_store::Courier;
use tempfile::TempDir;

use super::{
    Keeper, collect,
    flow::Flow,
    folder::{Folder, Key},
    intake::Draft,
    journal::{Reader, Writer},
    kept::Kept,
    ledger::Ledger,
};
use crate::{Broker, Caller};

const TASKS: u64 = 12;

fn plan(policy: Policy) -> JobPlan {
    let start = Start { job: JobId::random().to_wire(), name: "test".into(), ..Start::default() };
    let (start, policy) = (Some(start), Some(policy));
    JobPlan { start, policy, tasks: TASKS, keep_seconds: 3600, ..JobPlan::default() }
}

fn tasks() -> Vec<Task> {
    (0..TASKS).map(|id| Task { id, ..Task::default() }).collect()
}

fn host() -> HostRef {
    HostRef { id: vec![7; 16].into(), name: "a".into(), ..HostRef::default() }
}

fn results(serial: u64, outcome: Outcome) -> Results {
    Results { serial, outcomes: vec![outcome], host: Some(host().into()), ..Results::default() }
}

fn draft(root: &Path) -> Draft {
    let caller = Caller { user: UserId::random(), is_guest: false };
    let mut draft = Draft::begin(root, caller, plan(Policy::default())).unwrap();
    draft.take(Part::Tasks(Tasks { tasks: tasks(), ..Tasks::default() })).unwrap();
    draft
}

/// A job with half its results, each committed apart, and where each of their records ends.
fn half_done() -> (TempDir, Key, Folder, Vec<usize>) {
    let root = TempDir::new().unwrap();
    let mut draft = draft(root.path());
    draft.take(Part::End(TASKS)).unwrap();
    let key = draft.finish(root.path()).unwrap();
    let folder = Folder::of(root.path(), key);
    let (plan, path) = (folder.plan().unwrap(), folder.journal());
    let mut journal = Writer::resume(&path, fs::metadata(&path).unwrap().len()).unwrap();
    let (mut flow, mut rng) = (Flow::new(&plan, Ledger::new(&plan), tasks()), seeded());
    journal.commit(&flow.step().entries).unwrap();
    let answer = |id| {
        let value = Vec::from_iter((0..rng.usize(..20)).map(|_| rng.u8(..))).into();
        flow.on_results(results(id + 1, Outcome { id, value, ..Outcome::default() }));
        journal.commit(&flow.step().entries).unwrap();
        journal.length() as usize - 8
    };
    let ends = (0..TASKS / 2).map(answer).collect();
    (root, key, folder, ends)
}

fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(8)
}

/// How many results a journal with these bytes has, or `None` if it is reported as damaged.
fn recover(folder: &Folder, bytes: &[u8]) -> Option<usize> {
    fs::write(folder.journal(), bytes).unwrap();
    let mut ledger = Ledger::new(&folder.plan().unwrap());
    let replayed = Reader::open(&folder.journal()).and_then(|mut it| ledger.replay(&mut it));
    replayed.ok().map(|()| ledger.succeeded as usize)
}

#[test]
fn a_journal_cut_at_any_byte_keeps_every_whole_record() {
    let (_root, _, folder, ends) = half_done();
    let (whole, mut rng) = (fs::read(folder.journal()).unwrap(), seeded());
    for cut in 0..=whole.len() {
        let expected = (cut >= 16).then(|| ends.partition_point(|end| *end <= cut));
        assert_eq!(recover(&folder, &whole[..cut]), expected, "cut at {cut}");
        // A file system may grow a file before it has the contents.
        let next = whole.get(cut).map_or(0, |byte| !byte);
        for tail in [vec![0; 100], (0..100).map(|_| rng.u8(..)).collect()] {
            let torn = [&whole[..cut], &[next], &tail].concat();
            assert_eq!(recover(&folder, &torn), expected, "torn at {cut}");
        }
    }
}

#[test]
fn a_flipped_bit_is_reported_unless_it_is_in_the_last_seal() {
    let (_root, _, folder, ends) = half_done();
    let (whole, mut rng) = (fs::read(folder.journal()).unwrap(), seeded());
    for place in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[place] ^= 1 << rng.u8(..8);
        let expected = (place >= whole.len() - 8).then_some(ends.len());
        assert_eq!(recover(&folder, &bytes), expected, "flipped at {place}");
    }
}

#[test]
fn a_torn_job_resumes_and_a_damaged_one_is_listed_and_left_as_it_is() {
    let (_root, key, folder, ends) = half_done();
    let whole = fs::read(folder.journal()).unwrap();
    fs::write(folder.journal(), &whole[..ends[3] - 1]).unwrap();
    let (job, resumed) = Kept::load(key, folder.clone());
    assert!(resumed.is_some());
    assert_eq!(job.standing.borrow().summary().succeeded, 3);

    let later = [b"jinni journal 2\n", &whole[16..]].concat();
    let holed = [&whole[..ends[0]], &[0; 9], &whole[ends[0] + 9..]].concat();
    for (bytes, word) in [(vec![], "damaged"), (later, "later version"), (holed, "damaged")] {
        fs::write(folder.journal(), &bytes).unwrap();
        let (job, resumed) = Kept::load(key, folder.clone());
        let detail = job.detail().unwrap();
        assert!(resumed.is_none() && detail.waiting[0].contains(word), "{detail:?}");
        assert_eq!(detail.summary.unwrap().state(), State::Broken);
        assert_eq!(fs::read(folder.journal()).unwrap(), bytes);
    }
}

#[test]
fn a_journal_that_has_lost_synced_records_is_damaged_and_so_is_a_changed_blob() {
    let (_root, key, folder, ends) = half_done();
    let whole = fs::read(folder.journal()).unwrap();
    folder.set_floor(ends[4] as u64).unwrap();
    for (kept, resumes) in [(24, false), (ends[4] - 1, false), (ends[4], true)] {
        fs::write(folder.journal(), [&whole[..kept], &[0xff; 50]].concat()).unwrap();
        assert_eq!(Kept::load(key, folder.clone()).1.is_some(), resumes, "{kept} bytes");
    }
    let path = folder.result(BlobId::transient(4));
    super::folder::vouch(&path, blake3::hash(b"this")).unwrap();
    for (bytes, opens) in [("this", true), ("that", false)] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(super::folder::open_blob(&path).is_ok(), opens);
    }
}

#[test]
fn a_task_that_prints_without_end_is_killed_and_fails_alone() {
    let plan = plan(Policy::default());
    let mut flow = Flow::new(&plan, Ledger::new(&plan), tasks());
    flow.step();
    let output = Output { task: 3, data: vec![0; 1 << 20].into(), ..Output::default() };
    (0..super::flow::PRINTED_BYTES >> 19).for_each(|_| flow.on_output(output.clone()));
    let step = flow.step();
    assert_eq!(step.entries.len() as u64, (super::flow::PRINTED_BYTES >> 20) + 1);
    assert!(matches!(&step.frames[..], [Frame::Cancel(cancel)] if cancel.ids == [3]));
    assert_eq!((flow.ledger.failed, flow.ledger.open.len() as u64), (1, TASKS - 1));
}

#[test]
fn a_job_that_breaks_off_or_has_a_wrong_blob_leaves_nothing() {
    let root = TempDir::new().unwrap();
    assert!(draft(root.path()).finish(root.path()).is_err());
    let mut wrong = draft(root.path());
    wrong.take(Part::Blob(BlobId::of(b"this").to_wire())).unwrap();
    assert!(wrong.take(Part::Data("that".into())).is_err());
    drop(wrong);
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
}

#[test]
fn after_a_restart_exactly_the_tasks_that_were_out_are_doubted_and_retries_are_remembered() {
    let plan = JobPlan { retries: 1, ..plan(Policy { command: true, ..Policy::default() }) };
    let failure = |id| Outcome::failed(id, Cause::Error, "no".into());
    let mut flow = Flow::new(&plan, Ledger::new(&plan), tasks());
    let mut entries = flow.step().entries;
    flow.on_results(results(1, Outcome::default()));
    flow.on_results(results(2, failure(1)));
    entries.extend(flow.step().entries);

    let mut ledger = Ledger::new(&plan);
    entries.iter().flat_map(|it| &it.entry).for_each(|entry| ledger.apply(entry));
    let mut flow = Flow::new(&plan, ledger, tasks().split_off(1));
    let frames = flow.step().frames;
    let [Frame::Start(start), _, Frame::Tasks(out), Frame::Reclaim(reclaim), ..] = &frames[..]
    else {
        panic!("{frames:?}");
    };
    assert_eq!((start.epoch, out.doubted, reclaim.heard[0].serial), (2, true, 2));
    assert_eq!(out.tasks, tasks()[1..3]);
    assert!(reclaim.wait_nanos >= jinni_proto::tenure::HOST_FENCE.as_nanos() as u64);
    flow.on_results(results(3, failure(1)));
    assert_eq!((flow.ledger.succeeded, flow.ledger.failed), (1, 1));
}

#[test]
fn nothing_from_a_host_is_recorded_or_receipted_ahead_of_a_result_that_is_being_fetched() {
    let plan = plan(Policy::default());
    let mut flow = Flow::new(&plan, Ledger::new(&plan), tasks());
    flow.step();
    let large_value = Some(BlobId::transient(1 << 20).to_wire().into());
    flow.on_results(results(1, Outcome { large_value, ..Outcome::default() }));
    flow.on_output(Output { task: 1, serial: 2, host: Some(host().into()), ..Output::default() });
    assert_eq!(flow.next_fetch().unwrap().1.len(), 1);
    let step = flow.step();
    assert!(step.entries.is_empty() && step.frames.is_empty());
    flow.on_fetched(host(), &[]);
    let serial = |frame| if let Frame::Receipt(it) = frame { it.serial } else { 0 };
    assert_eq!(Vec::from_iter(flow.step().frames.into_iter().map(serial)), [1, 2]);
}

/// The keeper of a broker that has no hosts.
fn keeper(root: &Path) -> Keeper {
    let dialer = Dialer::new(Identity::solitary().unwrap());
    let broker = Broker::start(&Discovery::start(dialer.clone(), DiscoveryOptions::default()));
    Keeper::start(root.into(), broker, Box::new(move |_| Courier::new(dialer.clone(), None)))
}

#[tokio::test]
async fn a_broken_job_can_be_cancelled_and_stays_so_even_if_it_is_mended() {
    for (file, succeeded) in [("journal", 0), ("journal", 3), ("plan", 0)] {
        let (root, key, folder, ends) = half_done();
        let (path, place) = (folder.0.join(file), *ends[..succeeded as usize].last().unwrap_or(&0));
        let whole = fs::read(&path).unwrap();
        fs::write(&path, [&whole[..place + 8], &[0; 4], &whole[place + 12..]].concat()).unwrap();
        let keeper = keeper(root.path());
        let job = keeper.get(key).await.unwrap().unwrap();
        assert_eq!(job.standing.borrow().summary().state(), State::Broken);
        assert!(keeper.cancel(key.0, Some(key.1), "enough").await);
        for bytes in [fs::read(&path).unwrap(), whole] {
            fs::write(&path, bytes).unwrap();
            let (job, resumed) = Kept::load(key, folder.clone());
            let JobDetail { summary, waiting, .. } = job.detail().unwrap();
            let summary = summary.unwrap();
            assert_eq!((summary.state(), summary.succeeded), (State::Cancelled, succeeded));
            assert!(resumed.is_none() && waiting[0] == "enough" && waiting[1].contains("damaged"));
        }
        let readable = Kept::load(key, folder).0.standing.borrow().journal_bytes;
        assert!(readable >= ends[2] as u64, "{file}: {readable}");
    }
}

#[tokio::test]
async fn a_job_is_deleted_once_its_results_have_been_kept_for_the_stated_time() {
    let root = TempDir::new().unwrap();
    let (keeper, caller) =
        (keeper(root.path()), Caller { user: UserId::random(), is_guest: false });
    let mut keys = Vec::new();
    for keep_seconds in [3600, 1] {
        let parts = [Part::Plan(JobPlan { keep_seconds, ..plan(Policy::default()) }), Part::End(0)];
        let parts = futures::stream::iter(parts.map(|part| Ok(Consignment { part: Some(part) })));
        keys.push(keeper.accept(caller, parts).await.unwrap());
    }
    let expiry = async {
        while keeper.get(keys[1]).await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), expiry).await.unwrap();
    assert!(keeper.get(keys[0]).await.unwrap().is_some());
    assert!(keys.iter().map(|key| Folder::of(root.path(), *key).0.exists()).eq([true, false]));
}

/// The sample must never be made anew: a later format gets a folder of its own beside it.
#[tokio::test]
async fn the_jobs_of_the_first_format_still_open() {
    let root = TempDir::new().unwrap();
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/jobs-1/.");
    let copied = std::process::Command::new("cp").arg("-r").arg(sample).arg(root.path()).status();
    assert!(copied.unwrap().success());
    let mut found = Vec::new();
    for entry in fs::read_dir(&root).unwrap() {
        let folder = Folder(entry.unwrap().path());
        let (job, resumed) = Kept::load(folder.key().unwrap(), folder.clone());
        let summary = job.standing.borrow().summary();
        let entries = collect::entries(Arc::new(job), CollectJob::default()).await.unwrap();
        let mut printed = Vec::new();
        for record in entries.try_collect::<Vec<_>>().await.unwrap() {
            let Some(Entry::Results(results)) = record.entry else { continue };
            let policy = folder.plan().unwrap().policy.unwrap();
            let ended = results.outcomes.iter().map(|it| it.command_result(&policy).unwrap());
            printed
                .extend(ended.flat_map(|it| it.printed().flatten().copied().collect::<Vec<_>>()));
        }
        printed.sort_unstable();
        let counts = [summary.succeeded, summary.failed, summary.expected];
        let printed = String::from_utf8(printed).unwrap();
        found.push((summary.state(), resumed.is_some(), counts, printed));
    }
    found.sort();
    let running = (State::Running, true, [2, 0, 4], "12".to_owned());
    assert_eq!(found, [running, (State::Ended, false, [2, 1, 3], "abc".to_owned())]);
}
