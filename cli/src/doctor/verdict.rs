//! From the facts about every node to findings and their fixes. It does no I/O.

use std::time::Duration;

use bytesize::ByteSize;
use jinni_net::{DEFAULT_PORT, DialError};
use jinni_proto::{
    VERSION, Value, names, service,
    v1::{DiskRoom, HostContact},
};
use tonic::Code;

use super::{
    finding::{Check, Finding, some_of},
    links::port_of,
    visit::{Contact, Examined, Visit, WayBack},
};
use crate::listing::counted;

const TOLERATED_SKEW: Duration = Duration::from_secs(10);
/// With less, a host cannot take a program and its arguments.
const LEAST_DISK: u64 = 32 << 20;
const AMPLE_DISK: u64 = 1 << 30;
const UPGRADE: &str = "install one release on every machine, as `jinni deploy HOST...` does";

/// `port` is where the other nodes were asked to connect to this machine.
pub fn judge(visits: &[Visit], port: Option<u16>) -> Vec<Finding> {
    let mut findings: Vec<_> = visits.iter().map(|visit| reach(visit, visits)).collect();
    findings.extend(roles(visits));
    findings.extend(visits.iter().filter(|visit| visit.is_here).filter_map(own_port));
    findings.extend(port.and_then(|port| inbound(visits, port)));
    findings.extend(untested(visits));
    let releases = format!("runs Jinni {VERSION}");
    findings.extend(each(visits, Check::Version, &releases, version));
    let clocks = format!("is within {TOLERATED_SKEW:?} of this machine");
    findings.extend(each(visits, Check::Clock, &clocks, clock));
    let disks = format!("has {} or more for its cache, if it is a host", ByteSize(AMPLE_DISK));
    findings.extend(each(visits, Check::Disk, &disks, disk));
    findings
}

pub fn open_the_port(address: &str) -> String {
    let port = port_of(address).unwrap_or(DEFAULT_PORT);
    format!("have TCP {port} opened there (with ufw: `sudo ufw allow {port}/tcp`)")
}

/// The nodes that `fault` finds fault with, or else one line that says of them all what `holds`.
fn each(
    visits: &[Visit],
    check: Check,
    holds: &str,
    fault: fn(&str, &Examined) -> Option<Finding>,
) -> Vec<Finding> {
    let examined = || visits.iter().filter_map(|it| Some((it.item.name(), it.report()?)));
    let mut findings: Vec<_> = examined().filter_map(|(name, it)| fault(&name, it)).collect();
    if findings.is_empty() && examined().next().is_some() {
        findings.push(Finding::ok(check, "", format!("every node that answered {holds}")));
    }
    findings
}

fn reach(visit: &Visit, all: &[Visit]) -> Finding {
    let name = visit.item.name();
    let check = match () {
        _ if visit.item.offers(service::COMPUTE) => Check::Host,
        _ if visit.item.offers(service::BROKER) => Check::Broker,
        _ => Check::Lookup,
    };
    let trouble = refusal(visit, check).or_else(|| with_brokers(visit, all));
    trouble.unwrap_or_else(|| match (&visit.direct, &visit.through) {
        (Ok(contact), _) => Finding::ok(check, &name, reached(visit, contact)),
        (Err(cause), Some(broker)) => Finding::warning(
            check,
            &name,
            format!("it computes, but only through the broker on {broker} ({cause})"),
            "nothing, unless its data is too slow or it should be in a group; for those, submit \
             from a machine on its network",
        ),
        (Err(cause), None) => Finding::warning(
            check,
            &name,
            format!("this machine cannot connect to it ({cause})"),
            mend(visit, cause),
        ),
    })
}

fn reached(visit: &Visit, Contact { address, useless }: &Contact) -> String {
    let roles =
        [(service::LOOKUP, "lookup"), (service::BROKER, "broker"), (service::COMPUTE, "host")];
    let roles = roles.iter().filter(|(role, _)| visit.item.offers(role));
    let mut text = format!("{} at {address}", some_of(roles.map(|(_, word)| word.to_string())));
    if let Some(Examined { round_trip, .. }) = visit.report() {
        text += &format!(", {:.1} ms away", round_trip.as_secs_f64() * 1e3);
    }
    if !useless.is_empty() {
        text += &format!("; no answer at {}, which delays nothing", some_of(useless.clone()));
    }
    text
}

/// It was reached, and would not be examined.
fn refusal(visit: &Visit, check: Check) -> Option<Finding> {
    let (name, status) = (visit.item.name(), visit.examined.as_ref()?.as_ref().err()?);
    Some(match status.code() {
        // Only members may examine.
        Code::PermissionDenied => return None,
        Code::FailedPrecondition => {
            Finding::failure(Check::Version, &name, status.message(), UPGRADE)
        }
        Code::Unimplemented => {
            Finding::warning(Check::Version, &name, "its release is too old to examine", UPGRADE)
        }
        _ => Finding::failure(
            check,
            &name,
            format!("it is listed, and does not answer questions ({})", status.message()),
            format!("look at the log on {name}, and start its node again if it is stuck"),
        ),
    })
}

/// What is amiss between a host and the brokers that have tried it.
fn with_brokers(host: &Visit, all: &[Visit]) -> Option<Finding> {
    let name = host.item.name();
    let contacts = all.iter().filter_map(|it| Some((it.item.name(), it.contact_with(&host.item)?)));
    let (using, failing): (Vec<_>, Vec<_>) = contacts.partition(|(_, it)| it.fault.is_empty());
    let names = |brokers: &[(String, &HostContact)]| some_of(brokers.iter().map(|it| it.0.clone()));
    if let Some((_, HostContact { fault, .. })) = failing.first() {
        let fix = format!(
            "if {name} has just stopped, it leaves the list in 6 s. If not, one of the two must \
             accept connections: run `jinni up` on a machine that {name} can connect to, and give \
             {name} its address with --lookup"
        );
        return Some(if using.is_empty() {
            Finding::failure(Check::Host, &name, format!("no broker can use it ({fault})"), fix)
        } else {
            let text = format!("the broker on {} cannot use it ({fault})", names(&failing));
            Finding::warning(Check::Host, &name, text, fix)
        });
    }
    let called: Vec<_> = using.into_iter().filter(|(_, contact)| contact.dials_out).collect();
    let text = format!(
        "it computes by dialling out to {}, since NAT or a firewall keeps connections out",
        names(&called),
    );
    let fix = format!(
        "nothing, unless its data is too slow through the broker or it should be in a group; for \
         those, put it on the others' network, or {}",
        open_the_port(host.item.addresses.first()?),
    );
    (!called.is_empty()).then(|| Finding::warning(Check::Host, &name, text, fix))
}

fn mend(visit: &Visit, cause: &DialError) -> String {
    let name = visit.item.name();
    let firewall = |address: &str| {
        format!(
            "check that {name} is on and serving, and run `jinni doctor` there. Behind a firewall, \
             use another machine in this role, or {}",
            open_the_port(address),
        )
    };
    match cause {
        DialError::TimedOut(address) | DialError::Refused(address) => firewall(address),
        // A firewall that rejects says "no route to host".
        DialError::Unreachable(address, _) if visit.is_beside => firewall(address),
        DialError::WrongNode(address)
        | DialError::ForeignGrid(address)
        | DialError::NotJinni(address) => format!(
            "if {name} has just stopped, it leaves the list in 6 s. If not, {address} is another \
             machine's as seen from here: put the two on one network, or on different subnets"
        ),
        _ => {
            format!("put this machine on a network that {name} is on, or use another in this role")
        }
    }
}

fn roles(visits: &[Visit]) -> Vec<Finding> {
    let count = |role| {
        let offering = || visits.iter().filter(move |visit| visit.item.offers(role));
        (offering().count(), offering().filter(|visit| visit.direct.is_ok()).count())
    };
    let summary = |check, noun, (listed, reached)| {
        Finding::ok(
            check,
            "",
            format!("this machine reaches {reached} of {}", counted(listed, noun)),
        )
    };
    let mut findings = vec![summary(Check::Lookup, "lookup", count(service::LOOKUP))];
    let fix = "run `jinni up` on a machine that this one can connect to, or here";
    findings.push(match count(service::BROKER) {
        (0, _) => Finding::failure(Check::Broker, "", "the grid has no broker", fix),
        (_, 0) => Finding::failure(Check::Broker, "", "this machine reaches no broker", fix),
        brokers => summary(Check::Broker, "broker", brokers),
    });
    let hosts = visits.iter().filter(|visit| visit.item.offers(service::COMPUTE));
    let idle: Vec<_> = hosts.clone().filter_map(takes_no_work).collect();
    let fix = "run `jinni up` on a machine that should compute";
    match hosts.count() {
        0 => findings.push(Finding::failure(Check::Host, "", "the grid has no hosts", fix)),
        all if all == idle.len() => {
            let fix = format!("put one of those below to work, or {fix}");
            findings.push(Finding::failure(Check::Host, "", "no host takes work", fix));
        }
        _ => {}
    }
    findings.extend(idle);
    findings
}

fn takes_no_work(Visit { item, .. }: &Visit) -> Option<Finding> {
    let name = item.name();
    let slots = item.attributes.get(names::SLOTS).and_then(Value::as_number);
    let (text, change) = match item.attributes.get(names::HOST_STATE).and_then(Value::as_text) {
        Some(state) => (format!("it is {state}"), "resume"),
        None if slots == Some(0.0) => ("it has no slots".into(), "set slots=N"),
        None => return None,
    };
    let fix = format!("if it should take work: `jinni host {name} {change}`");
    Some(Finding::warning(Check::Host, &name, text, fix))
}

fn own_port(visit: &Visit) -> Option<Finding> {
    let port = port_of(visit.item.addresses.first()?)?;
    Some(Finding::ok(Check::Port, &visit.item.name(), format!("serves on TCP {port}")))
}

fn inbound(visits: &[Visit], port: u16) -> Option<Finding> {
    let barred = || {
        visits.iter().filter_map(|visit| match &visit.way_back {
            Some(WayBack::Barred(cause)) => Some((visit.item.name(), cause)),
            _ => None,
        })
    };
    let Some((_, cause)) = barred().next() else {
        let open = visits.iter().filter(|it| matches!(it.way_back, Some(WayBack::Open))).count();
        let nodes = counted(open, "node");
        let text = format!("{nodes} elsewhere connected to this machine on TCP {port}");
        return (open > 0).then(|| Finding::ok(Check::Inbound, "", text));
    };
    let names = some_of(barred().map(|(name, _)| name));
    let text = format!("{names} cannot connect to this machine on TCP {port} ({cause})");
    if !visits.iter().any(|visit| visit.is_here) {
        let harmless = "submitting needs no open port, and a host here would dial out";
        return Some(Finding::ok(Check::Inbound, "", format!("{text}; {harmless}")));
    }
    let fix = format!(
        "serve here with `jinni compute`, which dials out by itself, and keep lookups and brokers \
         on machines that accept connections; or have TCP {port} opened here (with ufw: `sudo ufw \
         allow {port}/tcp`)"
    );
    let serves_others = visits
        .iter()
        .any(|visit| visit.is_here && visit.item.types.iter().any(|role| role != service::COMPUTE));
    Some(match serves_others {
        true => Finding::warning(Check::Inbound, "", text, fix),
        false => Finding::ok(Check::Inbound, "", format!("{text}, so its host dials out")),
    })
}

fn untested(visits: &[Visit]) -> Option<Finding> {
    let untested = visits.iter().filter_map(|visit| match &visit.way_back {
        Some(WayBack::Untested(cause)) => Some(format!("{} ({cause})", visit.item.name())),
        _ => None,
    });
    let nodes = some_of(untested);
    (!nodes.is_empty()).then(|| Finding::ok(Check::Inbound, "", format!("not tested for {nodes}")))
}

fn version(name: &str, Examined { report, .. }: &Examined) -> Option<Finding> {
    let text =
        format!("it runs Jinni {}, and this is {VERSION}; they work together", report.version);
    (report.version != VERSION).then(|| Finding::warning(Check::Version, name, text, UPGRADE))
}

fn clock(name: &str, Examined { ahead_millis, round_trip, .. }: &Examined) -> Option<Finding> {
    let skew = Duration::from_secs((ahead_millis.unsigned_abs() + 500) / 1000);
    let way = if *ahead_millis > 0 { "ahead of" } else { "behind" };
    let text = format!(
        "its clock is {} {way} this machine's; work is unaffected, but logs and files show other times",
        humantime::format_duration(skew),
    );
    let fix = "turn on automatic time where it is wrong: in the desktop's date settings, or with \
               `timedatectl set-ntp true`";
    (skew > TOLERATED_SKEW + *round_trip).then(|| Finding::warning(Check::Clock, name, text, fix))
}

fn disk(name: &str, Examined { report, .. }: &Examined) -> Option<Finding> {
    let DiskRoom { folder, usable_bytes, fault } = report.disk.as_ref()?;
    let fix = format!("delete files on that disk, or restart {name} with --cache-dir on another");
    let text = format!("its disk has room for {} in {folder}", ByteSize(*usable_bytes));
    match *usable_bytes {
        _ if !fault.is_empty() => {
            let text = format!("it cannot write to {folder}: {fault}");
            Some(Finding::failure(Check::Disk, name, text, fix))
        }
        ..LEAST_DISK => Some(Finding::failure(Check::Disk, name, text, fix)),
        LEAST_DISK..AMPLE_DISK => Some(Finding::warning(Check::Disk, name, text, fix)),
        AMPLE_DISK.. => None,
    }
}
