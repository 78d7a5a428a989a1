//! Finds the GPUs that this process may use.
//!
//! NVIDIA's are listed by `nvidia-smi`. Its library would stay in the host's memory, and a call
//! into a wedged driver could not be abandoned.

use std::{
    collections::BTreeSet,
    env, fs,
    io::{self, Read},
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

/// Without persistence mode, `nvidia-smi` takes seconds to wake a server's cards.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gpu {
    /// What a list of visible devices may call it, other than its number.
    uuid: Option<String>,
    pub(super) model: String,
    /// In bytes. Unknown for a GPU that shares the machine's memory, and for part of a GPU.
    pub(super) memory: Option<u64>,
}

pub(super) fn detect() -> Vec<Gpu> {
    let list = |name| env::var(name).ok();
    let cuda = list("CUDA_VISIBLE_DEVICES");
    // Beside an NVIDIA card, an AMD one is usually the processor's own, and only drives a display.
    if ["/dev/nvidiactl", "/proc/driver/nvidia/version", "/usr/lib/wsl/lib/nvidia-smi"]
        .iter()
        .any(|driver| Path::new(driver).exists())
    {
        return if cuda.as_deref() == Some("") { Vec::new() } else { visible(nvidia(), cuda) };
    }
    let gpus = visible(amd(Path::new("/")), list("ROCR_VISIBLE_DEVICES"));
    visible(gpus, list("HIP_VISIBLE_DEVICES").or(cuda))
}

fn nvidia() -> Vec<Gpu> {
    let mut smi = Command::new("nvidia-smi");
    smi.args(["--query-gpu=uuid,memory.total,name", "--format=csv,noheader,nounits"]);
    output_within(smi, PATIENCE).map(|csv| parse_nvidia(&csv)).unwrap_or_else(|error| {
        tracing::warn!("reporting no GPUs, since nvidia-smi gave no answer: {error}");
        Vec::new()
    })
}

/// Skips what is not a row: `nvidia-smi` prints its errors among them.
fn parse_nvidia(csv: &str) -> Vec<Gpu> {
    let row = |line: &str| {
        let mut fields = line.splitn(3, ',').map(str::trim);
        let uuid = fields.next().filter(|uuid| uuid.starts_with("GPU-"))?;
        let mib = fields.next()?.parse::<u32>().ok();
        let memory = mib.map(|mib| u64::from(mib) << 20);
        Some(Gpu { uuid: Some(uuid.into()), model: fields.next()?.into(), memory })
    };
    csv.lines().filter_map(row).collect()
}

fn output_within(mut command: Command, patience: Duration) -> io::Result<String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let mut stdout = child.stdout.take().expect("stdout is piped");
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let mut text = String::new();
        _ = sender.send(stdout.read_to_string(&mut text).map(|_| text));
    });
    let output = receiver.recv_timeout(patience);
    _ = child.kill();
    // A process that is stuck in a driver outlives even that.
    thread::spawn(move || child.wait());
    output.map_err(|_| io::ErrorKind::TimedOut)?
}

fn amd(root: &Path) -> Vec<Gpu> {
    // A container sees every card in sysfs, but has device nodes only for its own.
    let nodes = fs::read_dir(root.join("dev/dri")).into_iter().flatten().flatten();
    let mut nodes: Vec<_> = nodes.filter_map(|node| node.file_name().into_string().ok()).collect();
    nodes.retain(|node| node.starts_with("renderD"));
    nodes.sort();
    let card = |node: &String| {
        let device = root.join("sys/class/drm").join(node).join("device");
        let read = |file| {
            let text = fs::read_to_string(device.join(file)).ok()?;
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        read("vendor").filter(|vendor| vendor == "0x1002")?;
        Some(Gpu {
            memory: Some(read("mem_info_vram_total")?.parse().ok()?),
            uuid: read("unique_id").map(|id| format!("GPU-{id}")),
            // Only server cards know their names.
            model: read("product_name").or_else(|| Some(format!("AMD {}", read("device")?)))?,
        })
    };
    nodes.iter().filter_map(card).collect()
}

/// Applies a list such as `CUDA_VISIBLE_DEVICES`, which ends at the first entry that is invalid.
fn visible(gpus: Vec<Gpu>, list: Option<String>) -> Vec<Gpu> {
    let Some(list) = list else { return gpus };
    // A partition's id does not say which card it is on, or how much of it.
    if list.starts_with("MIG-") {
        return gpus.into_iter().take(1).map(|gpu| Gpu { memory: None, ..gpu }).collect();
    }
    let number = |entry: &str| {
        if let Ok(number) = entry.parse::<usize>() {
            return (number < gpus.len()).then_some(number);
        }
        let is_prefix = |uuid: &String| entry.starts_with("GPU-") && uuid.starts_with(entry);
        let mut matches = (0..gpus.len()).filter(|&n| gpus[n].uuid.as_ref().is_some_and(is_prefix));
        matches.next().filter(|_| matches.next().is_none())
    };
    let mut seen = BTreeSet::new();
    let numbers = list.split(',').map(str::trim).map_while(number);
    numbers.take_while(|number| seen.insert(*number)).map(|number| gpus[number].clone()).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    const SMI: &str = "\
GPU-aa11, 81559, NVIDIA H100 80GB HBM3
Unable to determine the device handle for GPU 0000:02:00.0: Unknown Error
GPU-aa22, 24564, RTX 4090, rev. 2\r
GPU-bb33, [N/A], NVIDIA GB10
";

    #[test]
    fn nvidia_rows_are_read_and_errors_skipped() {
        let gpus = parse_nvidia(SMI);
        assert_eq!(
            Vec::from_iter(gpus.iter().map(|gpu| (gpu.model.as_str(), gpu.memory))),
            [
                ("NVIDIA H100 80GB HBM3", Some(81_559 << 20)),
                ("RTX 4090, rev. 2", Some(24_564 << 20)),
                ("NVIDIA GB10", None)
            ]
        );
        assert_eq!(parse_nvidia("No devices were found\n"), []);
    }

    #[test]
    fn a_list_of_visible_devices_ends_at_its_first_invalid_entry() {
        let all = parse_nvidia(SMI);
        let cases: [(&str, &[usize]); 8] = [
            ("2, 0", &[2, 0]),
            ("", &[]),
            ("NoDevFiles", &[]),
            ("0,-1,1", &[0]),
            ("1,3,0", &[1]),
            ("1,1", &[1]),
            ("GPU-b,GPU-aa11", &[2, 0]),
            ("GPU-aa", &[]),
        ];
        for (list, numbers) in cases {
            let expected = Vec::from_iter(numbers.iter().map(|&number| all[number].clone()));
            assert_eq!(visible(all.clone(), Some(list.into())), expected, "{list}");
        }
        assert_eq!(visible(all.clone(), None), all);
        let partition = Gpu { memory: None, ..all[0].clone() };
        assert_eq!(visible(all, Some("MIG-c0ffee".into())), [partition]);
    }

    #[test]
    fn amd_cards_count_only_if_they_have_a_device_node() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (node, vendor, name, has_node) in [
            ("card0", "0x1002", "Instinct MI210", true),
            ("renderD128", "0x1002", "Instinct MI210", true),
            ("renderD129", "0x8086", "Arc", true),
            ("renderD130", "0x1002", "", true),
            ("renderD131", "0x1002", "Another container's", false),
        ] {
            let files = ["vendor", "product_name", "device", "mem_info_vram_total"];
            for (file, text) in files.into_iter().zip([vendor, name, "0x744c", "4096"]) {
                write(format!("sys/class/drm/{node}/device/{file}"), text);
            }
            if has_node {
                write(format!("dev/dri/{node}"), "");
            }
        }
        let card = |model: &str| Gpu { uuid: None, model: model.into(), memory: Some(4096) };
        assert_eq!(amd(root.path()), [card("Instinct MI210"), card("AMD 0x744c")]);
    }

    #[test]
    #[cfg(unix)]
    fn a_tool_that_hangs_is_abandoned() {
        let shell = |script| {
            let mut command = Command::new("sh");
            command.args(["-c", script]);
            command
        };
        assert_eq!(output_within(shell("echo row"), PATIENCE).unwrap(), "row\n");
        let start = Instant::now();
        let error = output_within(shell("exec sleep 60"), Duration::from_millis(20)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert!(start.elapsed() < Duration::from_secs(30));
    }

    #[test]
    fn mangled_lists_give_no_gpu_that_is_not_there() {
        jinni_mangle::text(&[SMI], 2000, |csv| parse_nvidia(csv).len() == 3);
        let all = parse_nvidia(SMI);
        jinni_mangle::text(&["2, 0,1", "GPU-b,GPU-aa11", "MIG-c0ffee"], 2000, |list| {
            let gpus = visible(all.clone(), Some(list.into()));
            assert!(gpus.len() <= all.len());
            !gpus.is_empty()
        });
    }
}
