//! The syntax of annotation values.

use std::ops::RangeInclusive;
use std::str::FromStr;

use kubemoor_core::label;
use kubemoor_support::annotations::{list, one_of, parsed, text};
use kubemoor_support::config::parse_duration;

type Parsed<T> = Result<T, &'static str>;

pub(super) fn unless_empty<T: FromStr>(value: &str, expected: &'static str) -> Parsed<Option<T>> {
    (!value.is_empty()).then(|| parsed(value, expected)).transpose()
}

pub(super) fn name(value: &str) -> Parsed<Option<String>> {
    let is_valid = value.chars().count() <= 128 && !value.contains(char::is_control);
    is_valid.then(|| text(value)).ok_or("expected one line of at most 128 characters")
}

pub(super) fn word(value: &str) -> Parsed<Option<String>> {
    value.chars().all(|c| c.is_ascii_graphic()).then(|| text(value)).ok_or("expected one word, in ASCII")
}

pub(super) fn host(value: &str) -> Parsed<Option<String>> {
    let host = value.trim_end_matches('.').to_ascii_lowercase();
    let is_name = label::is_dns_subdomain(&host) && host.parse::<std::net::IpAddr>().is_err();
    (value.is_empty() || is_name).then(|| text(&host)).ok_or("expected a DNS name")
}

pub(super) fn domains(value: &str) -> Parsed<Vec<String>> {
    let mut domains = list(&value.to_ascii_lowercase());
    domains.sort();
    domains.dedup();
    let is_valid = |domain: &String| label::is_dns_subdomain(domain.strip_prefix("*.").unwrap_or(domain));
    domains.iter().all(is_valid).then_some(domains).ok_or("expected DNS names, split by commas")
}

pub(super) fn some_list(value: &str) -> Parsed<Vec<String>> {
    Some(list(value)).filter(|items| !items.is_empty()).ok_or("expected at least one entry")
}

pub(super) fn status_codes(value: &str) -> Parsed<Vec<String>> {
    let is_pattern =
        |code: &String| code.len() <= 3 && code.chars().all(|c| c.is_ascii_digit() || "?*".contains(c));
    let codes = some_list(value)?;
    codes
        .iter()
        .all(is_pattern)
        .then_some(codes)
        .ok_or("expected statuses, in which ? and * may stand for digits")
}

pub(super) fn protocol(value: &str) -> Parsed<&'static str> {
    one_of(value, &["tcp", "http", "https"], "expected tcp, http or https")
}

/// Hetzner's manual calls these integers, so a bare number counts as seconds.
pub(super) fn seconds(
    value: &str,
    range: RangeInclusive<u64>,
    expected: &'static str,
) -> Parsed<Option<u64>> {
    let seconds = value.parse().ok().or_else(|| Some(parse_duration(value).ok()?.as_secs()));
    seconds.filter(|seconds| range.contains(seconds)).map(Some).ok_or(expected)
}
