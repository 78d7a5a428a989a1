//! The address of a lookup, as a person types it.

use std::net::{IpAddr, SocketAddr};

use crate::DEFAULT_PORT;

/// The text is no address.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not HOST or HOST:PORT, such as 192.168.1.20:4160")]
pub struct BadLocator(String);

/// Turns `HOST` or `HOST:PORT` into `HOST:PORT`.
pub fn parse_locator(text: &str) -> Result<String, BadLocator> {
    let text = text.trim();
    if let Ok(address) = text.parse::<SocketAddr>() {
        return Ok(address.to_string());
    }
    if let Ok(ip) = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, DEFAULT_PORT).to_string());
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, port.parse().ok()),
        None => (text, Some(DEFAULT_PORT)),
    };
    let is_name = (1..=253).contains(&host.len())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    port.filter(|_| is_name).map(|port| format!("{host}:{port}")).ok_or(BadLocator(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_port_is_the_default_one() {
        for (typed, meant) in [
            ("lab-1.example", "lab-1.example:4160"),
            ("lab-1:99", "lab-1:99"),
            (" 192.0.2.1 ", "192.0.2.1:4160"),
            ("2001:db8::1", "[2001:db8::1]:4160"),
            ("[2001:db8::1]:99", "[2001:db8::1]:99"),
        ] {
            assert_eq!(parse_locator(typed).as_deref(), Ok(meant));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for typed in ["", "http://lab-1:4160", "lab-1:", "lab-1:70000", "two words", "a\nb:1"] {
            assert!(parse_locator(typed).is_err(), "{typed:?}");
        }
    }

    #[test]
    fn whatever_is_accepted_reads_back_the_same() {
        let samples = ["lab-1.example:99", "192.0.2.1", "[2001:db8::1]:99", "[fe80::1%2]:99"];
        jinni_mangle::text(&samples, 3000, |text| {
            let Ok(locator) = parse_locator(text) else { return false };
            assert_eq!(parse_locator(&locator), Ok(locator));
            true
        });
    }
}
