//! The attributes that change as the machine works.

use std::time::Instant;

use jinni_proto::{Attributes, names};
use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, System};

use super::{cpu, gib, known, memory::Memory};

/// Samples `load` and `free_memory_gib`.
///
/// Each change of an attribute is an event on every broker, so both move in coarse steps, and
/// stay as they are on an idle machine.
pub struct LoadMeter {
    cpus: Option<System>,
    sampled: Option<Instant>,
    load: Gauge,
    memory: Option<(Memory, Gauge)>,
}

impl LoadMeter {
    /// Makes a meter that has taken no sample yet.
    pub fn new() -> Self {
        let memory = Memory::new().map(|memory| {
            let free = Gauge::new(gib(memory.total()), 0.125);
            (memory, free)
        });
        let load = Gauge::new(cpu::cores().into(), 0.5);
        Self { cpus: System::new().ok(), sampled: None, load, memory }
    }

    /// Reports how many cores were busy since the last sample (0 on the first), and how much
    /// memory is free.
    ///
    /// Under a cgroup's CPU quota, the load is `cores` times the busy share of the machine.
    pub fn sample(&mut self) -> Attributes {
        if let Some(share) = self.busy_share() {
            self.load.update(share * self.load.max);
        }
        let free = self.memory.as_mut().map(|(memory, free)| free.update(gib(memory.available())));
        known([
            (names::LOAD, Some(self.load.shown.into())),
            (names::FREE_MEMORY, free.map(Into::into)),
        ])
    }

    /// The mean use of the CPUs that this process may run on, if enough time has passed to tell.
    fn busy_share(&mut self) -> Option<f64> {
        if self.sampled.is_some_and(|last| last.elapsed() < MINIMUM_CPU_UPDATE_INTERVAL) {
            return None;
        }
        let cpus = self.cpus.as_mut()?;
        cpus.refresh_cpu_usage();
        self.sampled.replace(Instant::now())?;
        let allowed = cpu::affinity();
        let number = |name: &str| name.strip_prefix("cpu")?.parse().ok();
        let ours = cpus.cpus().iter().filter(|cpu| number(cpu.name()).is_none_or(&allowed));
        let (count, percent) = ours.fold((0, 0.0), |(n, sum), cpu| (n + 1, sum + cpu.usage()));
        let share = f64::from(percent) / 100.0 / f64::from(count);
        share.is_finite().then_some(share)
    }
}

impl Default for LoadMeter {
    fn default() -> Self {
        Self::new()
    }
}

/// Follows a reading between 0 and `max` in at most about 32 steps, with hysteresis.
struct Gauge {
    max: f64,
    step: f64,
    shown: f64,
}

impl Gauge {
    fn new(max: f64, finest_step: f64) -> Self {
        // A power of two, so that its multiples print in a few digits.
        let step = (max / 32.0).log2().ceil().exp2().max(finest_step);
        Self { max, step, shown: 0.0 }
    }

    fn update(&mut self, reading: f64) -> f64 {
        // Rounding alone would move at half a step, and flicker on a reading that hovers there.
        if (reading - self.shown).abs() > 0.75 * self.step {
            self.shown = ((reading / self.step).round() * self.step).min(self.max);
        }
        self.shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hovering_reading_does_not_flicker() {
        let mut gauge = Gauge::new(8.0, 0.5);
        let shown = [0.02, 0.3, 0.1, 1.26, 1.24, 1.3, 1.2, 0.03].map(|load| gauge.update(load));
        assert_eq!(shown, [0.0, 0.0, 0.0, 1.5, 1.5, 1.5, 1.5, 0.0]);
    }

    #[test]
    fn steps_grow_with_the_machine_and_stop_at_its_size() {
        let mut gauge = Gauge::new(251.5, 0.125);
        assert_eq!([100.1, 99.0, 251.0].map(|free| gauge.update(free)), [104.0, 104.0, 248.0]);
        assert_eq!(Gauge::new(23.9, 0.125).update(23.8), 23.9);
    }

    #[test]
    fn a_spinning_thread_is_seen_from_the_second_sample_on() {
        let mut meter = LoadMeter::new();
        assert_eq!(meter.busy_share(), None);
        let start = Instant::now();
        while start.elapsed() <= MINIMUM_CPU_UPDATE_INTERVAL {
            std::hint::spin_loop();
        }
        let share = meter.busy_share().unwrap();
        assert!(share > 0.0 && share <= 1.0, "{share}");
    }
}
