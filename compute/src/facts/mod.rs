//! What a host finds out about its machine, as attributes.

mod cpu;
mod gpu;
mod load;
mod memory;
mod slurm;
mod speed;

use jinni_proto::{Attributes, Value, limits, names};
pub use load::LoadMeter;
use sysinfo::System;

/// Detects the attributes that do not change while a host runs.
///
/// | Attribute | Value |
/// |---|---|
/// | `name` | The machine's host name |
/// | `os`, `arch` | As in [`std::env::consts`] |
/// | `glibc` | The C library's version, as text, if it is GNU's |
/// | `cores` | Logical CPUs, within this process's affinity, cgroup quota and Slurm job |
/// | `cpu`, `cpu_features` | The model, if known, and a list of features as Rust spells them |
/// | `speed` | One core's measured speed; an AMD Zen 5 server core scores about 1000 |
/// | `memory_gib` | Memory, within this process's cgroup limit and Slurm job |
/// | `gpus` | How many GPUs this process may use |
/// | `gpu`, `gpu_memory_gib` | The model and memory of the one with the most memory, if any |
///
/// This blocks for about 2 ms, and on a machine with an NVIDIA driver for as long as `nvidia-smi`
/// takes, up to 5 s.
pub fn detect() -> Attributes {
    let gpus = gpu::detect();
    let largest = gpus.iter().rev().max_by_key(|gpu| gpu.memory);
    let name = System::host_name().ok().and_then(|name| printable(&name));
    known([
        (names::NAME, Some(name.unwrap_or_else(|| "localhost".into()))),
        ("os", Some(std::env::consts::OS.into())),
        ("arch", Some(std::env::consts::ARCH.into())),
        ("glibc", crate::Platform::here().glibc.map(|version| version.to_string().into())),
        (names::CORES, Some(cpu::cores().into())),
        ("cpu", cpu::model().and_then(|model| printable(&model))),
        ("cpu_features", Some(cpu::features().into())),
        (names::SPEED, Some(speed::measure().into())),
        (names::MEMORY, memory::Memory::new().map(|memory| gib(memory.total()).into())),
        (names::GPUS, Some((gpus.len() as i64).into())),
        ("gpu", largest.and_then(|gpu| printable(&gpu.model))),
        ("gpu_memory_gib", largest.and_then(|gpu| gpu.memory).map(|bytes| gib(bytes).into())),
    ])
}

fn known<const N: usize>(facts: [(&str, Option<Value>); N]) -> Attributes {
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// To two decimals, which is as much as people read.
fn gib(bytes: u64) -> f64 {
    (bytes as f64 / f64::from(1 << 30) * 100.0).round() / 100.0
}

/// Makes a valid attribute of text from firmware or a driver, which pad and space it freely.
fn printable(text: &str) -> Option<Value> {
    let words = text.split(|char: char| char.is_whitespace() || char.is_control());
    let text = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    let text = &text[..text.floor_char_boundary(limits::ATTRIBUTE_VALUE_BYTES)];
    (!text.is_empty()).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use jinni_proto::check_attribute;

    use super::*;

    #[test]
    fn this_machine_has_valid_facts() {
        let mut facts = detect();
        facts.extend(LoadMeter::new().sample());
        for (name, value) in &facts {
            assert_eq!(check_attribute(name, value), Ok(()));
        }
        let number = |name: &str| facts[name].as_number().unwrap();
        assert!(number("cores") >= 1.0 && number("speed") >= 1.0);
        assert!(number("memory_gib") > 0.0 && number("free_memory_gib") <= number("memory_gib"));
        assert_eq!(number("load"), 0.0);
        assert_eq!(facts.contains_key("gpu"), number("gpus") > 0.0);
    }

    #[test]
    fn odd_text_becomes_a_valid_attribute() {
        assert_eq!(printable("  Xeon(R)   E5\t\x1b v2\0\n"), Some("Xeon(R) E5 v2".into()));
        assert_eq!(printable(" \n"), None);
        assert_eq!(check_attribute("cpu", &printable(&"€".repeat(500)).unwrap()), Ok(()));
    }
}
