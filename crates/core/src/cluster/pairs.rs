use std::collections::BTreeMap;
use std::{fmt, iter};

/// A Node's labels or annotations, sorted by key and packed into one string.
///
/// They account for most of the memory in a large cluster, and a map of strings would take three times as much. In
/// return, every edit copies all the pairs.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Pairs {
    /// Each key, followed by its value.
    text: Box<str>,
    /// The length of each key and of its value. `u32` is enough, as Kubernetes stores no object of 4 GiB.
    lengths: Box<[[u32; 2]]>,
}

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        // Compare lengths first, so that matching a selector reads almost none of each Node's text.
        let is_its = |&[start, value, _]: &[usize; 3]| {
            value - start == key.len() && self.text.as_bytes()[start..value] == *key.as_bytes()
        };
        self.bounds().find(is_its).map(|[_, value, end]| &self.text[value..end])
    }

    /// The offsets in `text` of each pair: the start of the key, the start of the value, and the end of the value.
    fn bounds(&self) -> impl Iterator<Item = [usize; 3]> {
        self.lengths.iter().scan(0, |end, &[key, value]| {
            let start = *end;
            *end += key as usize + value as usize;
            Some([start, start + key as usize, *end])
        })
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds().map(|[key, value, end]| (&self.text[key..value], &self.text[value..end]))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// Returns the value that the key had.
    pub fn insert(&mut self, key: String, value: String) -> Option<String> {
        let old = self.get(&key).map(str::to_owned);
        *self = self.iter().chain(iter::once((&*key, &*value))).collect();
        old
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        let old = self.get(key)?.to_owned();
        *self = self.iter().filter(|(other, _)| *other != key).collect();
        Some(old)
    }
}

impl<S: AsRef<str>> From<BTreeMap<S, S>> for Pairs {
    fn from(map: BTreeMap<S, S>) -> Self {
        let pairs = || map.iter().map(|(key, value)| (key.as_ref(), value.as_ref()));
        let mut text = String::with_capacity(pairs().map(|(key, value)| key.len() + value.len()).sum());
        let mut lengths = Vec::with_capacity(map.len());
        for (key, value) in pairs() {
            if let (Ok(of_key), Ok(of_value)) = (key.len().try_into(), value.len().try_into()) {
                text.extend([key, value]);
                lengths.push([of_key, of_value]);
            }
        }
        Self { lengths: lengths.into(), text: text.into() }
    }
}

/// If a key appears twice, the later value wins.
impl<S: AsRef<str> + Ord> FromIterator<(S, S)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(pairs: I) -> Self {
        BTreeMap::from_iter(pairs).into()
    }
}

impl<const N: usize> From<[(String, String); N]> for Pairs {
    fn from(pairs: [(String, String); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl fmt::Debug for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_and_changes_as_a_map_does() {
        let mut pairs: Pairs = [("zone", "Zürich"), ("a", ""), ("ab", "c")].into_iter().collect();
        assert_eq!(
            ["a", "ab", "abc", "zone"].map(|key| pairs.get(key)),
            [Some(""), Some("c"), None, Some("Zürich")]
        );
        assert_eq!(pairs.insert("a".into(), "bc".into()).as_deref(), Some(""));
        assert_eq!([pairs.remove("zone"), pairs.remove("zone")], [Some("Zürich".into()), None]);
        assert_eq!(pairs.iter().collect::<Vec<_>>(), [("a", "bc"), ("ab", "c")]);
        assert_ne!(Pairs::from_iter([("a", "bc")]), Pairs::from_iter([("ab", "c")]));
    }
}
