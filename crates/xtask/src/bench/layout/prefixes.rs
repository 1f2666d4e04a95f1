//! Short patterns for a set of functions, which go on matching them in later builds.

use std::collections::BTreeSet;
use std::ops::Bound;

/// The length of the `17h`, hash and `E` that end a mangled name. The hash changes from build to build.
const HASH_LENGTH: usize = 20;

/// The functions of a binary that no pattern matches yet, without their hashes.
pub struct Symbols(BTreeSet<String>);

fn without_hash(name: &str) -> &str {
    let start = name.rfind("17h").filter(|&at| name.as_bytes().get(at + HASH_LENGTH - 1) == Some(&b'E'));
    start.map_or(name, |at| &name[..at + "17h".len()])
}

impl FromIterator<String> for Symbols {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        // Anything else would be syntax to the linker.
        let is_plain =
            |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte));
        Self(names.into_iter().filter(is_plain).map(|name| without_hash(&name).to_owned()).collect())
    }
}

impl Symbols {
    /// Takes out the `used` functions, and returns for each the shortest prefix that no other has.
    pub fn place(&mut self, used: &BTreeSet<String>) -> BTreeSet<String> {
        let taken: Vec<_> = used.iter().filter_map(|name| self.0.take(without_hash(name))).collect();
        let prefix = |name: &String| {
            let before = self.0.range::<str, _>((Bound::Unbounded, Bound::Excluded(&**name))).next_back();
            let after = self.0.range::<str, _>((Bound::Excluded(&**name), Bound::Unbounded)).next();
            let shared = |other: &String| name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
            let length = before.into_iter().chain(after).map(shared).max().unwrap_or(0) + 1;
            name[..length.min(name.len())].to_owned()
        };
        taken.iter().map(prefix).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_takes_in_other_builds_of_a_function_and_nothing_unused() {
        let name = |path: &str, hash: char| format!("_ZN{path}17h{}E", hash.to_string().repeat(16));
        let all =
            [("3csi4node", 'a'), ("3csi4node", 'b'), ("3csi4move", 'c'), ("6doctor", 'd'), ("5clock", 'e')];
        let mut symbols: Symbols = all.into_iter().map(|(path, hash)| name(path, hash)).collect();
        let mut place = |paths: &[&str]| {
            Vec::from_iter(symbols.place(&paths.iter().map(|path| name(path, 'f')).collect()))
        };
        assert_eq!(place(&["3csi4node", "4libc"]), ["_ZN3csi4n"]);
        assert_eq!(place(&["3csi4node", "3csi4move", "5clock"]), ["_ZN3", "_ZN5"]);
    }
}
