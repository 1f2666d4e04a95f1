use std::fmt;

/// A system UUID, equal to itself in any letter case and with or without hyphens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(u128);

impl Uuid {
    /// Firmware reports all zeros or all ones for "not set", so those identify nothing.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim().replace('-', "");
        if digits.len() != 32 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        u128::from_str_radix(&digits, 16).ok().filter(|&bits| bits != 0 && bits != u128::MAX).map(Self)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.0);
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_hyphens_do_not_matter() {
        let canonical = "5f0c1e2a-0000-4000-8000-0000000000e1";
        for spelling in [canonical, "5F0C1E2A0000400080000000000000E1", &format!(" {canonical}\n")] {
            assert_eq!(Uuid::parse(spelling).unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn placeholders_and_other_text_identify_nothing() {
        for text in ["", "worker-1", &"0".repeat(32), &"F".repeat(32), &format!("+{}", "1".repeat(31))] {
            assert_eq!(Uuid::parse(text), None, "{text}");
        }
    }
}
