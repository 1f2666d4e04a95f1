//! Estimates the memory needed to decode JSON. Its length is not enough: `{},` is three bytes, but can take hundreds
//! once decoded.

use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JsonSize {
    pub bytes: usize,
    pub values: usize,
    /// Objects and arrays.
    pub containers: usize,
}

impl JsonSize {
    /// The most that is decoded at once. Real answers reach the limit on bytes first.
    pub const LIMIT: Self = Self { bytes: 32 << 20, values: 2_000_000, containers: 400_000 };

    /// It allocates nothing, and does not check the syntax. An empty container counts as holding one value.
    pub fn of(json: &[u8]) -> Self {
        let mut size = Self { bytes: json.len(), values: 1, containers: 0 };
        let (mut is_in_text, mut is_escaped) = (false, false);
        // This loop avoids branches for speed: every response passes through it, and they would mostly be mispredicted.
        for &byte in json {
            let is_punctuation = !(is_in_text | is_escaped);
            size.values += usize::from(is_punctuation & (byte == b','));
            size.containers += usize::from(is_punctuation & ((byte == b'{') | (byte == b'[')));
            is_in_text ^= !is_escaped & (byte == b'"');
            is_escaped = !is_escaped & (byte == b'\\');
        }
        Self { values: size.values + size.containers, ..size }
    }

    #[must_use]
    pub const fn times(self, factor: usize) -> Self {
        Self {
            bytes: self.bytes * factor,
            values: self.values * factor,
            containers: self.containers * factor,
        }
    }

    /// Fails with a description of the limit that is exceeded, such as `more than 32 MiB`.
    pub fn within(self, limit: Self) -> Result<(), String> {
        if self.bytes > limit.bytes {
            Err(format!("more than {} MiB", limit.bytes >> 20))
        } else if self.containers > limit.containers {
            Err(format!("more than {} objects and arrays", limit.containers))
        } else if self.values > limit.values {
            Err(format!("more than {} values", limit.values))
        } else {
            Ok(())
        }
    }
}

impl AddAssign for JsonSize {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.values += other.values;
        self.containers += other.containers;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_counts_only_outside_text() {
        let json = br#"{"a,[": ["\\", "\",{", 3], "b": 1}"#;
        assert_eq!(JsonSize::of(json), JsonSize { bytes: json.len(), values: 6, containers: 2 });
    }
}
