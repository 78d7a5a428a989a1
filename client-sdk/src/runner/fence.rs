//! Keeps a command from running here once it may have been started elsewhere.

use std::{io, thread, time::Duration};

use jinni_compute::{Turnstile, kill_descendants, signal_descendants};
use jinni_net::clock;
use rustix::{
    process::{Signal, getpid, kill_process},
    thread::clock_nanosleep_absolute,
    time::ClockId,
};

/// Far below any leave, so that a new one is seen in time.
const GLANCE: Duration = Duration::from_secs(1);
const GLANCE_WHILE_STOPPED: Duration = Duration::from_millis(200);

/// Stops this runner's descendants while they have no leave, and kills them when it has expired.
pub(super) fn watch(turnstile: &'static Turnstile) -> io::Result<()> {
    let watch = move || {
        let mut is_stopped = false;
        loop {
            let (now, [leave, expiry]) = (clock::since_boot(), turnstile.fence());
            if expiry.is_some_and(|at| at <= now) {
                kill_descendants(getpid());
                let _ = kill_process(getpid(), Signal::KILL);
            }
            let must_stop = leave.is_some_and(|until| until <= now);
            if must_stop || is_stopped {
                signal_descendants(getpid(), if must_stop { Signal::STOP } else { Signal::CONT });
            }
            is_stopped = must_stop;
            let routine = now + if is_stopped { GLANCE_WHILE_STOPPED } else { GLANCE };
            let next = [leave, expiry]
                .into_iter()
                .flatten()
                .filter(|at| *at > now)
                .fold(routine, Ord::min);
            // On this clock the sleep ends as soon as a suspended machine wakes.
            let _ =
                clock_nanosleep_absolute(ClockId::Boottime, &next.try_into().unwrap_or_default());
        }
    };
    thread::Builder::new().name("jinni-fence".into()).spawn(watch).map(drop)
}
