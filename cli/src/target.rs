//! The options that say which hosts a command is about.

use jinni::{Grid, GridOptions};

/// Names the code of the built-in tasks. A host whose `jinni` has the same runs them from its own
/// executable, whatever its release or architecture.
pub fn preinstalled() -> String {
    let source = [
        jinni_image::FINGERPRINT,
        jinni_pi::FINGERPRINT,
        jinni_train::FINGERPRINT,
        jinni_video::FINGERPRINT,
        include_str!("bench.rs"),
    ]
    .concat();
    jinni_proto::BlobId::of(source.as_bytes()).to_string()
}

#[derive(Debug, clap::Args)]
pub struct Locators {
    /// Also use the lookup at this address, for networks without multicast
    #[arg(long = "lookup", value_name = "HOST:PORT", value_parser = jinni_net::parse_locator)]
    #[arg(global = true)]
    pub lookups: Vec<String>,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only hosts that pass this filter, such as "cores >= 8 && os == 'linux'"
    #[arg(long = "where", value_name = "FILTER", default_value = "", hide_default_value = true)]
    pub filter: String,
    #[command(flatten)]
    pub locators: Locators,
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    selection: Selection,
    /// Run on this machine alone, on an embedded grid
    #[arg(long, conflicts_with = "lookups")]
    local: bool,
}

impl Target {
    /// Whether the user has chosen hosts.
    pub fn has_filter(&self) -> bool {
        !self.selection.filter.is_empty()
    }

    pub fn connect(self) -> anyhow::Result<Grid> {
        self.connect_with(GridOptions::default())
    }

    pub fn connect_with(self, mut options: GridOptions) -> anyhow::Result<Grid> {
        let Selection { filter, locators } = self.selection;
        // A mistyped filter is reported at once, even with no grid in reach.
        jinni_lookup::Filter::parse(&filter)?;
        options.local = self.local;
        options.lookups = locators.lookups;
        if !options.commands_only {
            options.preinstalled = preinstalled();
        }
        Ok(futures::executor::block_on(Grid::open(options))?.on(&filter)?)
    }
}

/// Reads a count as people type large ones: `1000000`, `1_000_000` or `1e6`.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.replace('_', "");
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let count =
        || digits.parse::<u64>().ok()?.checked_mul(10_u64.checked_pow(exponent.parse().ok()?)?);
    count()
        .filter(|count| *count > 0)
        .ok_or("expected a whole number above 0, such as 5000 or 5e3".into())
}

/// Reads a size such as `5000`, `100MB` or `1.5GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|size| *size > 0);
    size.ok_or("expected a size above 0, such as 100MB or 1.5GiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_exactly_or_refused() {
        assert_eq!(parse_count("1_000"), Ok(1000));
        assert_eq!(parse_count("25e10"), Ok(250_000_000_000));
        for text in ["0", "-1", "1.5", "1,000", "1e20", "e3", ""] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_mangled_count_or_size_is_above_zero_or_refused() {
        for (parse, samples) in
            [(parse_count as fn(&str) -> _, ["1_000", "25e10"]), (parse_size, ["100MB", "1.5 GiB"])]
        {
            jinni_mangle::text(&samples, 3000, |text| {
                parse(text).inspect(|it| assert!(*it > 0)).is_ok()
            });
        }
    }
}
