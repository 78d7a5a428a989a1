//! The verdicts that a grid of one build cannot provoke.

use std::{sync::Arc, time::Duration};

use jinni_lookup::Item;
use jinni_proto::{
    ServiceId, VERSION, names, service,
    v1::{DiskRoom, Examination},
};

use super::{
    finding::{Check, Finding, Status},
    verdict::judge,
    visit::{Contact, Examined, Visit},
};

fn healthy() -> Examined {
    let report = Examination { version: VERSION.into(), ..Examination::default() };
    Examined { report, round_trip: Duration::from_millis(1), ahead_millis: 0 }
}

/// What is amiss with a grid of one node that answers so.
fn faults(examined: Result<Examined, tonic::Status>) -> Vec<Finding> {
    let mut item = Item::new(ServiceId::random(), service::ALL.map(String::from).into());
    item.attributes.insert(names::NAME.into(), "lab".into());
    let visit = Visit {
        item: Arc::new(item),
        is_here: false,
        direct: Ok(Contact { address: "192.0.2.1:4160".into(), useless: Vec::new() }),
        through: None,
        examined: Some(examined),
        way_back: None,
    };
    judge(&[visit], None).into_iter().filter(|it| it.status != Status::Ok).collect()
}

#[track_caller]
fn only_fault(examined: Result<Examined, tonic::Status>) -> Finding {
    let [fault] = <[_; 1]>::try_from(faults(examined)).unwrap();
    assert_eq!(fault.subject, "lab");
    fault
}

#[test]
fn another_release_is_a_warning_and_another_protocol_a_failure() {
    assert!(faults(Ok(healthy())).is_empty());
    let mut later = healthy();
    later.report.version = "0.1.99".into();
    let fault = only_fault(Ok(later));
    assert_eq!((fault.check, fault.status), (Check::Version, Status::Warning));
    assert!(fault.finding.contains("0.1.99") && fault.finding.contains(VERSION));

    let fault = only_fault(Err(tonic::Status::failed_precondition("protocol 2")));
    assert_eq!((fault.check, fault.status), (Check::Version, Status::Failure));
    assert!(fault.fix.unwrap().contains("jinni deploy"));
}

#[test]
fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
    let slow = Examined { round_trip: Duration::from_secs(4), ahead_millis: 12_000, ..healthy() };
    assert!(faults(Ok(slow)).is_empty());
    assert_eq!(
        only_fault(Ok(Examined { ahead_millis: i64::MIN, ..healthy() })).check,
        Check::Clock
    );
}

#[test]
fn another_machines_text_cannot_drive_the_terminal_or_forge_a_line() {
    let mut hostile = healthy();
    let folder = format!("\x1b[2J\nok    disk\u{202e}{}", "x".repeat(100_000));
    hostile.report.disk = Some(DiskRoom { folder, ..DiskRoom::default() });
    let text = only_fault(Ok(hostile)).finding;
    assert!(text.contains(r"\u{1b}[2J\nok    disk\u{202e}x") && text.len() < 1000, "{text}");
}
