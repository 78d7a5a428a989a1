//! The processor: its model and features, and how much of it this process may use.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    thread,
};

use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub(super) fn cores() -> u32 {
    let allowed = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    allowed.min(super::slurm::Allocation::here().cores.unwrap_or(allowed))
}

pub(super) fn model() -> Option<String> {
    first_model_name().or_else(|| {
        let cpus = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        Some(System::new_with_specifics(cpus).ok()?.cpus().first()?.brand().to_owned())
    })
}

/// sysinfo reads the entry of every CPU, which takes milliseconds on a large server.
fn first_model_name() -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    lines
        .take_while(|line| !line.is_empty())
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.to_owned()))
}

/// Tells whether this process may run on the CPU with a given number.
#[cfg(target_os = "linux")]
pub(super) fn affinity() -> impl Fn(usize) -> bool {
    use rustix::thread::{CpuSet, sched_getaffinity};
    let allowed = sched_getaffinity(Some(rustix::process::getpid())).ok();
    move |cpu| allowed.is_none_or(|set| cpu < CpuSet::MAX_CPU && set.is_set(cpu))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn affinity() -> impl Fn(usize) -> bool {
    |_| true
}

/// The features that code is commonly specialised for, if both the CPU and the OS support them.
pub(super) fn features() -> Vec<String> {
    #[allow(unused_macros)]
    macro_rules! probe {
        ($detected:ident: $($feature:tt)*) => {
            [$(($feature, std::arch::$detected!($feature))),*]
        };
    }
    let probed: &[(&str, bool)] = &cfg_select! {
        any(target_arch = "x86", target_arch = "x86_64") => {
            probe!(is_x86_feature_detected:
                "sse2" "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "avx" "avx2" "fma" "f16c" "bmi1"
                "bmi2" "lzcnt" "adx" "aes" "pclmulqdq" "sha" "gfni" "vaes" "vpclmulqdq" "avxvnni"
                "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi"
                "avx512vbmi2" "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16"
                "avx512fp16"
            )
        }
        target_arch = "aarch64" => {
            probe!(is_aarch64_feature_detected:
                "neon" "fp16" "fhm" "bf16" "dotprod" "i8mm" "rdm" "lse" "crc" "aes" "sha2" "sha3"
                "sve" "sve2"
            )
        }
        _ => { [] }
    };
    probed.iter().filter(|(_, present)| *present).map(|(name, _)| (*name).to_owned()).collect()
}
