//! What a check concludes, and how that is shown.

use std::io::{self, Write};

use anyhow::ensure;
use serde::Serialize;

use crate::listing::counted;

const MAX_CHARS: usize = 600;

/// In the order in which they are shown: a cause comes before its effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    Credential,
    Interfaces,
    Multicast,
    Port,
    Lookup,
    Broker,
    Host,
    Inbound,
    Version,
    Clock,
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Work runs, though not as well as it could.
    Warning,
    /// Some work cannot run.
    Failure,
}

/// Its text may come from other machines, so none of it can drive a terminal.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub status: Status,
    /// The node or address that it is about; empty for this machine, or the whole grid.
    pub subject: String,
    pub finding: String,
    /// Present unless all is well.
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(check: Check, subject: &str, finding: impl AsRef<str>) -> Self {
        let (subject, finding) = (inert(subject), inert(finding.as_ref()));
        Self { check, status: Status::Ok, subject, finding, fix: None }
    }

    pub fn warning(
        check: Check,
        subject: &str,
        finding: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        let fix = Some(inert(fix.as_ref()));
        Self { status: Status::Warning, fix, ..Self::ok(check, subject, finding) }
    }

    pub fn failure(
        check: Check,
        subject: &str,
        finding: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self { status: Status::Failure, ..Self::warning(check, subject, finding, fix) }
    }
}

/// Prints the findings, and fails if any is a failure.
pub fn report(mut findings: Vec<Finding>, is_json: bool) -> anyhow::Result<()> {
    findings.sort_by_key(|finding| finding.check);
    let count = |status| findings.iter().filter(|it| it.status == status).count();
    let (failures, warnings) = (count(Status::Failure), count(Status::Warning));
    let mut text = String::new();
    if is_json {
        let report =
            serde_json::json!({ "failures": failures, "warnings": warnings, "findings": findings });
        text = serde_json::to_string_pretty(&report)?;
    } else {
        text.extend(findings.iter().map(lines));
        text += &match (failures, warnings) {
            (0, 0) => "\nAll is well.".into(),
            _ => format!("\n{}, {}.", counted(failures, "failure"), counted(warnings, "warning")),
        };
    }
    let written = writeln!(io::stdout(), "{text}");
    // A reader that has gone must not turn a failure into success.
    ensure!(failures == 0, "{} failed", counted(failures, "check"));
    Ok(written?)
}

fn lines(Finding { check, status, subject, finding, fix }: &Finding) -> String {
    let mark = match status {
        Status::Ok => "ok",
        Status::Warning => "warn",
        Status::Failure => "FAIL",
    };
    let check = format!("{check:?}").to_lowercase();
    let subject = if subject.is_empty() { String::new() } else { format!("{subject}: ") };
    let fix = fix.as_ref().map(|fix| format!("{:6}{:12}{fix}\n", "", "fix"));
    format!("{mark:6}{check:12}{subject}{finding}\n{}", fix.unwrap_or_default())
}

/// A few of `names`, for one line.
pub fn some_of(names: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 4;
    let mut names: Vec<_> = names.into_iter().collect();
    names.dedup();
    if names.len() > SHOWN {
        let rest = names.drain(SHOWN - 1..).count();
        names.push(format!("{rest} more"));
    }
    names.join(", ")
}

fn inert(text: &str) -> String {
    jinni_proto::escape(&text.chars().take(MAX_CHARS).collect::<String>(), &[])
}
