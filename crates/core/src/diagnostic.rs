//! Problems with a configuration, and where they are.

use std::fmt;
use std::path::Path;

use crate::{Code, Finding, printable};

/// Where a setting stands: a file and line, a variable or a flag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    source: String,
    line: Option<usize>,
}

impl Place {
    pub fn named(name: &str) -> Self {
        Self { source: name.to_owned(), line: None }
    }

    pub fn file(path: &Path) -> Self {
        Self::named(&path.display().to_string())
    }

    /// The name of the variable, flag or file. `None` if this place is a particular line.
    pub fn whole(&self) -> Option<&str> {
        self.line.is_none().then_some(&self.source)
    }

    #[must_use]
    pub fn at(&self, line: usize) -> Self {
        Self { source: self.source.clone(), line: Some(line) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A problem with a setting. It names keys, and never quotes a value that could be a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub place: Place,
    pub message: String,
    pub fix: String,
}

impl Diagnostic {
    pub fn finding(&self, code: Code) -> Finding {
        Finding::new(code, format!("{}: {}", self.place, self.message), &self.fix)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}. Fix: {}",
            printable(&self.place.to_string()),
            printable(&self.message),
            printable(&self.fix)
        )
    }
}

/// Every error in a configuration.
#[derive(Clone, Debug)]
pub struct Invalid(pub Vec<Diagnostic>);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the cloud configuration cannot be used")?;
        self.0.iter().try_for_each(|error| write!(f, "\n  {error}"))
    }
}

impl std::error::Error for Invalid {}

/// The known name that `unknown` is most likely a typo of.
pub fn closest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let unknown = plain(unknown);
    let tolerance = (unknown.len() / 3).clamp(1, 3);
    let near = known.into_iter().filter(|name| plain(name).len().abs_diff(unknown.len()) <= tolerance);
    let (distance, name) = near.map(|name| (strsim::osa_distance(&unknown, &plain(name)), name)).min()?;
    (distance <= tolerance).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_get_a_suggestion_and_strangers_none() {
        let known = ["token_id", "token_secret", "url"];
        assert_eq!(closest("tokenSecert", known), Some("token_secret"));
        assert_eq!(closest("ulr", known), Some("url"));
        assert_eq!(closest("colour", known), None);
    }
}
