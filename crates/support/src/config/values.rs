//! The syntax of single values, as the Go programs write them.

use std::time::Duration;

use ipnet::IpNet;

/// Longer than any setting needs, and short enough that sums of times cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Go's syntax: `30s`, `1m30s`, `1.5h`, `1h0m0s`, `0`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration with a unit, such as 30s or 1m30s";
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let lower = text.trim().to_lowercase();
    let mut rest = lower.strip_prefix('+').unwrap_or(&lower);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or(EXPECTED)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit.trim() {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return Err(EXPECTED),
        };
        nanoseconds += number.parse::<f64>().map_err(|_| EXPECTED)? * scale;
        rest = tail;
        if rest.is_empty() {
            let duration = Duration::from_nanos(nanoseconds.round() as u64);
            return if duration <= MAX_DURATION { Ok(duration) } else { Err("expected at most a year") };
        }
    }
}

/// Splits on commas and white space.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// A CIDR, whose host bits may be set.
pub fn parse_network(text: &str) -> Option<IpNet> {
    text.parse::<IpNet>().ok().map(|network| network.trunc())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        for (text, millis) in
            [("30s", 30_000), ("1h0m0s", 3_600_000), ("1.5m", 90_000), (" 20MS ", 20), ("0", 0)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "15", "s", "-1s", "1d", "1m30", "1..2s", "99999999999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
