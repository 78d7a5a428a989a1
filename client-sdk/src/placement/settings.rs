//! What a user chooses: the policy, the sending order and the weights.

use std::{fmt, str::FromStr};

/// How [`Grid::place`](crate::Grid::place) divides its tasks among hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Placement {
    /// Who gets how much.
    pub policy: Policy,
    /// Who is sent to first.
    pub order: Order,
    /// How speed and bandwidth make a performance value, under [`Policy::Pdds`].
    pub weights: Weights,
    /// Makes [`Order::Random`] repeatable.
    pub seed: Option<u64>,
}

impl From<Policy> for Placement {
    fn from(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }
}

/// Who gets how much. All but the default fix each host's share before anything runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Each task goes where it is expected to finish in time, by speed and bandwidth at first and
    /// by finished tasks later. Work that lags is moved or rerun.
    #[default]
    Adaptive,
    /// Shares in the ratio of performance values: a host's part of all the speed and its part of
    /// all the bandwidth, [weighted](Weights) and added.
    Pdds,
    /// The same share for every host.
    Equal,
    /// Shares in the ratio of speed alone.
    Cpu,
}

/// The order in which hosts are sent their tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// The widest link first. Under [`Policy::Adaptive`] a bulky task goes first to the host that
    /// would answer it soonest, which among equal hosts is the same.
    #[default]
    Widest,
    /// The narrowest link first.
    Narrowest,
    /// Any order.
    Random,
}

/// How much speed and bandwidth each count. Written as `SPEED,BANDWIDTH`; the default is `1.5,0.8`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    speed: f64,
    bandwidth: f64,
}

/// Text or numbers that are no policy, order or weights.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    /// No policy has this name.
    #[error("{0:?} is no policy: use adaptive, pdds, equal or cpu")]
    Policy(String),
    /// No order has this name.
    #[error("{0:?} is no order: use widest, narrowest or random")]
    Order(String),
    /// The weights are malformed, negative, or both zero.
    #[error(
        "{0:?} are no weights: give one for speed and one for bandwidth, such as 1.5,0.8, neither \
         negative and not both zero"
    )]
    Weights(String),
}

impl Policy {
    /// Every policy.
    pub const ALL: [Self; 4] = [Self::Adaptive, Self::Pdds, Self::Equal, Self::Cpu];
}

impl Order {
    /// Every order.
    pub const ALL: [Self; 3] = [Self::Widest, Self::Narrowest, Self::Random];
}

impl Weights {
    /// Only their ratio matters. Neither may be negative, and one must be positive.
    pub fn new(speed: f64, bandwidth: f64) -> Result<Self, SettingError> {
        let weights = Self { speed, bandwidth };
        let is_sound = speed >= 0.0 && bandwidth >= 0.0 && (speed + bandwidth).is_normal();
        is_sound.then_some(weights).ok_or_else(|| SettingError::Weights(weights.to_string()))
    }

    /// The weight of speed.
    pub fn speed(self) -> f64 {
        self.speed
    }

    /// The weight of bandwidth.
    pub fn bandwidth(self) -> f64 {
        self.bandwidth
    }
}

impl Default for Weights {
    fn default() -> Self {
        Self { speed: 1.5, bandwidth: 0.8 }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Adaptive => "adaptive",
            Self::Pdds => "pdds",
            Self::Equal => "equal",
            Self::Cpu => "cpu",
        })
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Widest => "widest",
            Self::Narrowest => "narrowest",
            Self::Random => "random",
        })
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.speed, self.bandwidth)
    }
}

impl FromStr for Policy {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        named(Self::ALL, text).ok_or_else(|| SettingError::Policy(text.into()))
    }
}

impl FromStr for Order {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        named(Self::ALL, text).ok_or_else(|| SettingError::Order(text.into()))
    }
}

impl FromStr for Weights {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let read = || {
            let (speed, bandwidth) = text.split_once(',')?;
            Self::new(speed.trim().parse().ok()?, bandwidth.trim().parse().ok()?).ok()
        };
        read().ok_or_else(|| SettingError::Weights(text.into()))
    }
}

fn named<T: ToString>(choices: impl IntoIterator<Item = T>, name: &str) -> Option<T> {
    choices.into_iter().find(|choice| choice.to_string().eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_as_they_are_shown() {
        assert_eq!(Policy::ALL.map(|it| it.to_string().parse()), Policy::ALL.map(Ok));
        assert_eq!(Order::ALL.map(|it| it.to_string().parse()), Order::ALL.map(Ok));
        assert_eq!("PDDS".parse(), Ok(Policy::Pdds));
        assert_eq!("1.5, 0.8".parse(), Ok(Weights::default()));
        assert_eq!(Weights::default().to_string(), "1.5,0.8");
    }

    #[test]
    fn bad_settings_are_refused_with_the_choices() {
        assert!("best".parse::<Policy>().unwrap_err().to_string().contains("pdds, equal or cpu"));
        assert!("".parse::<Order>().unwrap_err().to_string().contains("widest"));
        for text in ["", "1", "1,2,3", "0,0", "-1,2", "nan,1", "inf,1", "1e308,1e308", "a,b"] {
            assert_eq!(text.parse::<Weights>(), Err(SettingError::Weights(text.into())));
        }
    }
}
