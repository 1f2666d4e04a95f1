//! The value of a `scsiN` key: a volume ID and its options.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;

pub(super) const UNKNOWN_PROPERTY: &str =
    "property is not defined in schema and the schema does not allow additional properties";

/// Options that a running VM takes only at its next start.
const COLD_OPTIONS: [&str; 9] =
    ["aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor"];

/// A disk in a VM's configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drive {
    /// Its volume ID.
    pub volume: String,
    /// Its options, such as `wwn` and `size`. Booleans are `0` and `1`.
    pub options: BTreeMap<String, String>,
}

/// The N of `scsiN`.
pub(super) fn slot_of(key: &str) -> Option<u8> {
    key.strip_prefix("scsi")?.parse().ok().filter(|slot| *slot <= 30 && key == key_of(*slot))
}

pub(super) fn key_of(slot: u8) -> String {
    format!("scsi{slot}")
}

impl Drive {
    /// One option.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// An error is the text that the API gives for the parameter.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut options = BTreeMap::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (name, value) = match part.split_once('=') {
                Some(("", _) | (_, "")) => {
                    return Err("invalid format - missing key in comma-separated list property\n".into());
                }
                Some(("volume", value)) => ("file", value),
                Some(pair) => pair,
                None => ("file", part),
            };
            let value = check(name, value).map_err(|problem| format_error(name, &problem))?;
            if options.insert(name.to_owned(), value.to_owned()).is_some() {
                return Err(format!(
                    "invalid format - duplicate key in comma-separated list property: {name}\n"
                ));
            }
        }
        let volume = options.remove("file");
        let volume =
            volume.ok_or_else(|| format_error("file", "property is missing and it is not optional"))?;
        let drive = Self { volume, options };
        let has = |name: &str| drive.option(name).is_some_and(|value| value != "0");
        let mixes = |total| has(total) && (has(&format!("{total}_rd")) || has(&format!("{total}_wr")));
        if mixes("iops") || mixes("mbps") { Err("unable to parse drive options".into()) } else { Ok(drive) }
    }

    pub(super) fn is(&self, name: &str, by_default: bool) -> bool {
        self.option(name).map_or(by_default, |value| value == "1")
    }

    pub(super) fn serial(&self) -> Option<String> {
        Some(percent_decode_str(self.option("serial")?).decode_utf8_lossy().into_owned())
    }

    pub(super) fn differs_in_cold_options(&self, other: &Self) -> bool {
        COLD_OPTIONS.iter().any(|name| self.option(name) != other.option(name))
    }

    /// Records the size in the largest unit that divides it.
    pub(super) fn set_size(&mut self, bytes: u64) {
        let unit = UNITS.iter().find(|(_, shift)| bytes.trailing_zeros() >= *shift);
        let size = unit.map_or(bytes.to_string(), |(unit, shift)| format!("{}{unit}", bytes >> shift));
        self.options.insert("size".into(), size);
    }
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.volume)?;
        self.options.iter().try_for_each(|(name, value)| write!(f, ",{name}={value}"))
    }
}

const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

/// Bytes, unless a unit follows.
pub(super) fn parse_size(text: &str) -> Option<u64> {
    let with_unit = UNITS.iter().find_map(|(unit, shift)| Some((text.strip_suffix(*unit)?, *shift)));
    let (number, shift) = with_unit.unwrap_or((text, 0));
    let is_plain = number.chars().all(|c| c.is_ascii_digit() || c == '.');
    Some((number.parse::<f64>().ok().filter(|_| is_plain)? * (1_u64 << shift) as f64) as u64)
}

fn format_error(name: &str, problem: &str) -> String {
    format!("invalid format - format error\n{name}: {problem}\n")
}

/// Gives the value as it is stored.
fn check<'v>(name: &str, value: &'v str) -> Result<&'v str, String> {
    let demand = |holds: bool, problem: &str| if holds { Ok(value) } else { Err(problem.to_owned()) };
    let one_of = |choices: &[&str]| {
        let listed = choices.join(", ");
        demand(
            choices.contains(&value),
            &format!("value '{value}' does not have a value in the enumeration '{listed}'"),
        )
    };
    let typed = |holds, kind| demand(holds, &format!("type check ('{kind}') failed - got '{value}'"));
    let limit = name.trim_end_matches("_length").trim_end_matches("_max");
    match (name, limit.trim_end_matches("_rd").trim_end_matches("_wr")) {
        ("file", _) => demand(
            value.starts_with('/') || value.split_once(':').is_some_and(|(_, name)| !name.is_empty()),
            &format!("invalid format - unable to parse volume ID '{value}'"),
        ),
        ("backup" | "detect_zeroes" | "iothread" | "replicate" | "ro" | "scsiblock" | "shared", _)
        | ("snapshot" | "ssd", _) => match &*value.to_lowercase() {
            "1" | "on" | "yes" | "true" => Ok("1"),
            "0" | "off" | "no" | "false" => Ok("0"),
            _ => typed(false, "boolean"),
        },
        ("aio", _) => one_of(&["native", "threads", "io_uring"]),
        ("cache", _) => one_of(&["none", "writethrough", "writeback", "unsafe", "directsync"]),
        ("discard", _) => one_of(&["ignore", "on"]),
        ("format", _) => one_of(&["raw", "qcow", "qed", "qcow2", "vmdk", "cloop"]),
        ("media", _) => one_of(&["cdrom", "disk"]),
        ("rerror", _) => one_of(&["ignore", "report", "stop"]),
        ("werror", _) => one_of(&["enospc", "ignore", "report", "stop"]),
        ("queues", _) | (_, "bps" | "iops") => typed(value.parse::<i64>().is_ok(), "integer"),
        (_, "mbps") => typed(value.parse().is_ok_and(f64::is_finite), "number"),
        ("size", _) => {
            demand(parse_size(value).is_some(), "invalid format - value does not look like a valid disk size")
        }
        // Room for 20 bytes that all need escaping.
        ("serial", _) if value.len() > 60 => Err("value may only be 60 characters long".into()),
        ("serial", _) => demand(
            value.chars().all(|c| c.is_ascii_alphanumeric() || "-%_.!~*'()".contains(c)),
            &format!("invalid format - invalid urlencoded string: {value}"),
        ),
        ("wwn", _) => demand(
            value
                .strip_prefix("0x")
                .is_some_and(|hex| hex.len() == 16 && u64::from_str_radix(hex, 16).is_ok()),
            "value does not match the regex pattern",
        ),
        ("vendor", _) => demand(value.len() <= 8, "value does not match the regex pattern"),
        ("product", _) => demand(value.len() <= 16, "value does not match the regex pattern"),
        _ => Err(UNKNOWN_PROPERTY.into()),
    }
}
