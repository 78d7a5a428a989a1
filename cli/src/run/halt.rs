//! `--halt`, with GNU parallel's rules and exit statuses.

use std::str::FromStr;

/// The highest exit status that counts failures.
pub const MANY_FAILED: u64 = 101;

#[derive(Clone, Copy, Default)]
pub struct Halt(Option<(When, Count, Limit)>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    /// Running commands are killed.
    Now,
    /// They finish, and no more start.
    Soon,
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    Failed,
    Succeeded,
    Done,
}

#[derive(Clone, Copy)]
enum Limit {
    Commands(u64),
    Percent(f64),
}

/// How a job stands.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub done: u64,
    pub failed: u64,
}

impl Halt {
    pub fn is_set(self) -> bool {
        self.0.is_some()
    }

    pub fn needs_total(self) -> bool {
        matches!(self.0, Some((.., Limit::Percent(_))))
    }

    /// Whether to halt after a command with this exit status, and what to exit with then.
    pub fn judge(
        self,
        Score { done, failed }: Score,
        total: u64,
        status: u8,
    ) -> Option<(When, u8)> {
        let (when, count, limit) = self.0?;
        let limit_count = match limit {
            Limit::Commands(commands) => commands,
            Limit::Percent(percent) => (percent * total as f64 / 100.0).ceil().max(1.0) as u64,
        };
        let (reached, status) = match (count, limit) {
            (Count::Succeeded, _) => (done - failed, 0),
            _ if limit_count == 1 => {
                (if count == Count::Done { done } else { failed }, status.into())
            }
            (_, limit) => (
                if count == Count::Done { done } else { failed },
                match limit {
                    Limit::Commands(_) => failed.min(MANY_FAILED),
                    Limit::Percent(_) => (failed * 100).div_ceil(total.max(done)),
                },
            ),
        };
        (reached >= limit_count).then_some((when, status as u8))
    }
}

impl FromStr for Halt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (when, rule) = match text {
            "never" | "0" => return Ok(Self(None)),
            "1" => ("soon", "fail=1"),
            "2" => ("now", "fail=1"),
            _ => text.split_once(',').unwrap_or((text, "fail=1")),
        };
        let (count, limit) = rule.split_once('=').unwrap_or((rule, "1"));
        let parsed = || {
            let when =
                [("now", When::Now), ("soon", When::Soon)].into_iter().find(|it| it.0 == when)?;
            let counts =
                [("fail", Count::Failed), ("success", Count::Succeeded), ("done", Count::Done)];
            let limit = match limit.strip_suffix('%') {
                Some(it) => Limit::Percent(it.parse().ok().filter(|it| *it > 0.0 && *it <= 100.0)?),
                None => Limit::Commands(limit.parse().ok().filter(|it| *it > 0)?),
            };
            Some(Self(Some((when.1, counts.into_iter().find(|it| it.0 == count)?.1, limit))))
        };
        parsed()
            .ok_or("expected never, or now or soon with fail, success or done, as in now,fail=3")
    }
}
