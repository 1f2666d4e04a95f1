//! The state of a cluster and its cloud as lines of text, and the differences between two such states.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Debug;

use kubemoor_sim::Calls;

/// Fields that only say when, or how often, something was written.
const BOOKKEEPING: [&str; 4] = ["created", "updated", "revision", "last_sync"];

/// Lines such as `balancer web listeners 80 protocol tcp`.
#[derive(Clone, Default, PartialEq)]
pub struct Facts {
    lines: BTreeSet<String>,
    aliases: Vec<(String, String)>,
}

impl Facts {
    /// Adds a line for each leaf of `value`, so that no field can be forgotten. Lists lose their order.
    pub fn add(&mut self, subject: &str, value: &impl Debug) {
        let text = format!("{value:#?}");
        let mut path = vec![subject];
        for line in text.lines().map(|line| line.trim().trim_end_matches(',')) {
            let (key, rest) = line.split_once(": ").unwrap_or(("", line));
            if line.starts_with(['}', ']', ')']) {
                path.pop();
            } else if line.ends_with(['{', '[', '(']) {
                path.push(key);
            } else if !["[]", "{}", "None"].contains(&rest) {
                let words = path.iter().copied().chain([key, rest]).filter(|word| !word.is_empty());
                if !words.clone().any(|word| BOOKKEEPING.contains(&word)) {
                    self.lines.insert(words.collect::<Vec<_>>().join(" ").replace('"', "").trim().to_owned());
                }
            }
        }
    }

    /// Names an ID or address that the cluster or the cloud has chosen.
    pub fn alias(&mut self, chosen: impl ToString, name: &str) {
        self.aliases.push((chosen.to_string(), format!("<{name}>")));
    }

    /// With the aliases in place, to compare with another cluster's.
    pub fn anonymous(&self) -> Self {
        let mut aliases = self.aliases.clone();
        aliases.sort_by_key(|(chosen, _)| Reverse(chosen.len()));
        let rename = |line: &String| {
            aliases.iter().fold(line.clone(), |line, (chosen, name)| line.replace(chosen, name))
        };
        Self { lines: self.lines.iter().map(rename).collect(), aliases: Vec::new() }
    }

    /// The lines that fit a pattern, in which `*` is any text.
    pub fn matching(&self, pattern: &str) -> Vec<&String> {
        self.lines.iter().filter(|line| fits(line, pattern)).collect()
    }
}

fn fits(line: &str, pattern: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return line == pattern };
    line.strip_prefix(head)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| fits(rest, tail)))
}

/// A difference that the manual lists.
pub struct Documented {
    /// The page, and what it says.
    pub at: &'static str,
    /// Patterns for the lines that only the first state has (`-`), or only the second (`+`).
    pub lines: &'static [&'static str],
}

/// Gathers every surprise, so that one run shows them all.
#[derive(Default)]
pub struct Surprises(Vec<String>);

impl Surprises {
    /// Every difference must be documented, and every documented one must occur.
    pub fn compare(&mut self, step: &str, [first, second]: [&Facts; 2], documented: &[Documented]) {
        let removed = first.lines.difference(&second.lines).map(|line| format!("- {line}"));
        let added = second.lines.difference(&first.lines).map(|line| format!("+ {line}"));
        let mut seen: Vec<_> = removed.chain(added).collect();
        seen.sort_by(|one, other| one[1..].cmp(&other[1..]));

        let patterns = || documented.iter().flat_map(|one| one.lines.iter().map(|pattern| (one.at, pattern)));
        for line in seen.iter().filter(|line| !patterns().any(|(_, pattern)| fits(line, pattern))) {
            self.0.push(format!("{step}: {line}"));
        }
        for (at, pattern) in patterns().filter(|(_, pattern)| !seen.iter().any(|line| fits(line, pattern))) {
            self.0.push(format!("{step}: no `{pattern}`, though {at}"));
        }
    }

    /// The cloud must have been written to on exactly these routes.
    pub fn writes(&mut self, step: &str, calls: &Calls, expected: &[&str]) {
        let is_write = |route: &&String| {
            !route.starts_with("GET ")
                && !route.ends_with("/auth/tokens")
                && !route.ends_with("/access/ticket")
        };
        let written: Vec<_> = calls.by_route.keys().filter(is_write).collect();
        if written != expected {
            self.0.push(format!("{step}: wrote {written:?}, not {expected:?}"));
        }
        self.all_served(step, calls);
    }

    /// The simulator must know every call that was made.
    pub fn all_served(&mut self, step: &str, calls: &Calls) {
        let unknown = calls.by_route.iter().filter(|(route, _)| route.ends_with("(unknown)"));
        self.0.extend(unknown.map(|(route, count)| format!("{step}: {count} calls of {route}")));
    }
}

impl Drop for Surprises {
    fn drop(&mut self) {
        eprintln!("{}", self.0.join("\n"));
        assert!(self.0.is_empty() || std::thread::panicking(), "{} surprises, listed above", self.0.len());
    }
}

#[test]
fn a_difference_is_a_surprise_unless_it_is_documented_and_so_is_the_lack_of_a_documented_one() {
    let state = |port: u16, id: &str| {
        let mut facts = Facts::default();
        facts.add("web", &std::collections::BTreeMap::from([("ports", vec![80, port])]));
        facts.add("web id", &Some(id));
        facts.alias(id, "id");
        facts.anonymous()
    };
    let documented = Documented { at: "a page says so", lines: &["- web * 81", "+ web * 83"] };
    let mut surprises = Surprises::default();
    surprises.compare("step", [&state(81, "one"), &state(82, "two")], &[documented]);
    assert_eq!(
        std::mem::take(&mut surprises.0),
        ["step: + web ports 82", "step: no `+ web * 83`, though a page says so"]
    );
}
