//! The verdicts that a grid of one build cannot provoke.

use std::{sync::Arc, time::Duration};

use jinni_lookup::Item;
use jinni_net::DialError;
use jinni_proto::{
    ServiceId, VERSION, names, service,
    v1::{DiskRoom, Examination},
};

use super::{
    finding::{Check, Finding, Status},
    verdict::judge,
    visit::{Contact, Examined, Visit, WayBack},
};

fn healthy() -> Examined {
    let report = Examination { version: VERSION.into(), ..Examination::default() };
    Examined { report, round_trip: Duration::from_millis(1), ahead_millis: 0 }
}

/// A node in every role that answers so.
fn lab(examined: Result<Examined, tonic::Status>) -> Visit {
    let mut item = Item::new(ServiceId::random(), service::ALL.map(String::from).into());
    item.attributes.insert(names::NAME.into(), "lab".into());
    Visit {
        item: Arc::new(item),
        is_here: false,
        is_beside: true,
        direct: Ok(Contact { address: "192.0.2.1:4160".into(), useless: Vec::new() }),
        through: None,
        examined: Some(examined),
        way_back: None,
    }
}

fn amiss(visits: &[Visit]) -> Vec<Finding> {
    judge(visits, None).into_iter().filter(|it| it.status != Status::Ok).collect()
}

fn faults(examined: Result<Examined, tonic::Status>) -> Vec<Finding> {
    amiss(&[lab(examined)])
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

#[test]
fn a_host_that_takes_no_work_is_a_warning_and_a_grid_of_them_a_failure() {
    let idle =
        [(names::SLOTS, 0.into(), "set slots=N"), (names::HOST_STATE, "paused".into(), "resume")];
    for (attribute, value, change) in idle {
        let mut visits = [lab(Ok(healthy())), lab(Ok(healthy()))];
        Arc::make_mut(&mut visits[0].item).attributes.insert(attribute.into(), value);
        let statuses = |visits| Vec::from_iter(amiss(visits).iter().map(|it| it.status));
        assert_eq!(statuses(&visits), [Status::Warning]);
        assert_eq!(statuses(&visits[..1]), [Status::Failure, Status::Warning]);
        let fix = amiss(&visits).remove(0).fix.unwrap();
        assert!(fix.contains(&format!("jinni host lab {change}")), "{fix}");
    }
}

#[test]
fn each_cause_of_a_failed_dial_has_its_own_fix() {
    let fix = |cause, is_beside| {
        let visit = Visit { direct: Err(cause), examined: None, is_beside, ..lab(Ok(healthy())) };
        amiss(&[visit]).remove(0).fix.unwrap()
    };
    let no_route = || DialError::Unreachable("192.0.2.1:4170".into(), "No route to host".into());
    assert!(fix(no_route(), true).contains("ufw allow 4170/tcp"));
    assert!(fix(no_route(), false).contains("a network that lab is on"));
    assert!(
        fix(DialError::ForeignGrid("192.0.2.1:4170".into()), true).contains("another machine's")
    );
}

#[test]
fn a_way_back_that_was_not_tested_is_named() {
    let visits = [WayBack::Open, WayBack::Untested("no answer".into())]
        .map(|way| Visit { way_back: Some(way), ..lab(Ok(healthy())) });
    let inbound = judge(&visits, Some(4160)).into_iter().filter(|it| it.check == Check::Inbound);
    assert_eq!(
        Vec::from_iter(inbound.map(|it| it.finding)),
        [
            "1 node elsewhere connected to this machine on TCP 4160",
            "not tested for lab (no answer)"
        ],
    );
}
