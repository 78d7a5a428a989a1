//! What Slurm has given to the job that this process is in. Many clusters only count it, and set
//! no affinity or cgroup to enforce it.

#[derive(Debug, Default, PartialEq)]
pub(super) struct Allocation {
    pub cores: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
}

impl Allocation {
    pub fn here() -> Self {
        Self::read(|name| std::env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        // A job that asks for no memory, as `--mem=0`, has all of the node's.
        let number = |name| variable(name)?.parse::<u32>().ok().filter(|number| *number > 0);
        let cores = number("SLURM_CPUS_PER_TASK").or_else(|| number("SLURM_CPUS_ON_NODE"));
        let by_core = || number("SLURM_MEM_PER_CPU")?.checked_mul(cores?);
        let mib = number("SLURM_MEM_PER_NODE").or_else(by_core);
        Self { cores, memory: mib.map(|mib| u64::from(mib) << 20) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> (Option<u32>, Option<u64>) {
        let find = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| name == format!("SLURM_{}", pair.0)).map(|pair| pair.1.into())
        };
        let Allocation { cores, memory } = Allocation::read(find);
        (cores, memory.map(|bytes| bytes >> 20))
    }

    #[test]
    fn each_way_of_asking_for_cores_and_memory_is_read() {
        assert_eq!(read(""), (None, None));
        assert_eq!(read("CPUS_ON_NODE=8 MEM_PER_NODE=500"), (Some(8), Some(500)));
        assert_eq!(read("CPUS_ON_NODE=8 CPUS_PER_TASK=2 MEM_PER_CPU=100"), (Some(2), Some(200)));
        assert_eq!(read("CPUS_ON_NODE=64 MEM_PER_NODE=0"), (Some(64), None));
    }
}
