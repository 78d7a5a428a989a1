//! Which of a host's GPUs a runner may use.

use std::env;

/// NVIDIA's variable, then AMD's.
const VISIBLE: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];

/// Positions among the GPUs that the host itself may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Gpus(Vec<usize>);

impl Gpus {
    /// The first `count` that none of `taken` has.
    pub fn choose<'a>(count: usize, taken: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let is_free = |position: &usize| !taken.clone().any(|other| other.0.contains(position));
        Self((0..).filter(is_free).take(count).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|position| other.0.contains(position))
    }

    /// The variables that show a runner these GPUs, and hide the rest.
    pub fn environment(&self) -> [(&'static str, String); 2] {
        VISIBLE.map(|name| (name, self.spell(&env::var(name).unwrap_or_default())))
    }

    /// `hosts_own` is the host's own value of the variable, which may rename or skip devices.
    fn spell(&self, hosts_own: &str) -> String {
        let name = |position: &usize| match hosts_own.split_terminator(',').nth(*position) {
            Some(name) => name.trim().to_owned(),
            None => position.to_string(),
        };
        self.0.iter().map(name).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_gpus_are_named_as_the_host_sees_them() {
        let gpus = Gpus::choose(2, [Gpus(vec![1])].iter());
        assert_eq!(gpus.spell(""), "0,2");
        assert_eq!(gpus.spell("4, 5,GPU-abc"), "4,GPU-abc");
        assert_eq!(Gpus::default().spell("4,5"), "");
    }
}
