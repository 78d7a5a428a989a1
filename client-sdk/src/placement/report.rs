//! What each host was thought able to do, and what it did.

use std::{fmt, time::Duration};

use super::{Placement, Policy, Profile};
use crate::error::inert;

/// An account of a placement so far. It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How the tasks were placed.
    pub placement: Placement,
    /// In sending order.
    pub hosts: Vec<HostReport>,
    /// How many tasks were taken from one host, unstarted, for another.
    pub moved: usize,
    /// How many tasks were started a second time, because the first lagged.
    pub rerun: usize,
    /// From the first task sent to the latest result.
    pub elapsed: Duration,
}

/// One host's part in a placement. Times count from the first task sent to any host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostReport {
    /// Its name, slots, speed and bandwidth, as measured beforehand.
    pub profile: Profile,
    /// How many of the results are its own.
    pub tasks: usize,
    /// The same, as a fraction of all tasks.
    pub share: f64,
    /// When its last result should have come, given its speed, its link and the job's mean task.
    pub predicted: Duration,
    /// When its last result came.
    pub actual: Duration,
    /// Whether it was lost, or stopped passing the filter.
    pub has_left: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Placement { policy, order, weights, .. } = self.placement;
        write!(f, "policy {policy}, order {order}")?;
        match policy {
            Policy::Pdds => write!(f, ", weights {weights}")?,
            Policy::Adaptive => write!(f, ", {} moved, {} rerun", self.moved, self.rerun)?,
            Policy::Equal | Policy::Cpu => {}
        }
        let name = |host: &HostReport| inert(&host.profile.name);
        let width = self.hosts.iter().map(|host| name(host).chars().count()).fold(4, usize::max);
        write!(
            f,
            "\n{:width$}  SLOTS  SPEED  MBIT/S   TASKS   SHARE  PREDICTED     ACTUAL",
            "HOST"
        )?;
        for host in &self.hosts {
            let Profile { slots, speed, bandwidth_mbit: mbit, .. } = host.profile;
            let link = if mbit.is_finite() { format!("{mbit:.0}") } else { "-".into() };
            let (name, tasks, share) = (name(host), host.tasks, 100.0 * host.share);
            write!(
                f,
                "\n{name:width$}  {slots:5}  {speed:5.0}  {link:>6}  {tasks:6}  {share:5.1}%"
            )?;
            if tasks > 0 {
                let [predicted, actual] = [host.predicted, host.actual].map(|it| it.as_secs_f64());
                write!(f, "  {predicted:7.3} s  {actual:7.3} s")?;
            }
            match (host.has_left, tasks) {
                (true, _) => f.write_str("  gone")?,
                (false, 0) => f.write_str("  left out")?,
                _ => {}
            }
        }
        Ok(())
    }
}
