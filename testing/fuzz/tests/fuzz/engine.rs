//! Mutates seeds, keeps the inputs that get a new kind of answer, and shrinks one that panics.

use std::cell::Cell;
use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::{Duration, Instant};

use crate::mutation::Mutator;

const MAX_CORPUS: usize = 2000;
const MAX_SHRINKS: usize = 3000;

/// How the parser took an input, or why it refused it.
pub type Outcome = Result<String, String>;

#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Valid inputs.
    pub seeds: &'a [&'a str],
    /// The syntax that the seeds lack, with spaces between.
    pub words: &'a str,
    /// How many inputs a plain run tries.
    pub quick: u64,
}

#[derive(Debug, Default)]
struct Tally {
    accepted: u64,
    answers: HashSet<String>,
    slowest: Duration,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

impl Target<'_> {
    pub fn fuzz(self, check: impl Fn(&[u8]) -> Outcome) {
        for seed in self.seeds {
            check(seed.as_bytes()).unwrap_or_else(|why| panic!("the seed {seed:?} is refused: {why}"));
        }
        let count = self.quick * setting("KUBEMOOR_FUZZ_TIMES").unwrap_or(1);
        match self.search(setting("KUBEMOOR_FUZZ_SEED").unwrap_or(0), count, &check) {
            Ok(Tally { accepted, answers, slowest }) => {
                let kinds = answers.len();
                println!(
                    "{count} inputs, {accepted} accepted, {kinds} kinds of answer, the slowest in {slowest:.0?}"
                );
                assert!(accepted > 0, "no input got past the syntax, so nothing was checked");
            }
            Err(input) => {
                println!("this input fails: b\"{}\"", input.escape_ascii());
                _ = check(&input);
                panic!("it did not fail a second time");
            }
        }
    }

    pub fn fuzz_text(self, check: impl Fn(&str) -> Outcome) {
        self.fuzz(|input| check(&String::from_utf8_lossy(input)));
    }

    /// Fails with a small input that panics.
    fn search(self, seed: u64, count: u64, check: &dyn Fn(&[u8]) -> Outcome) -> Result<Tally, Vec<u8>> {
        let mut mutator = Mutator::new(seed, self.seeds, self.words);
        let mut tally = Tally::default();
        for _ in 0..count {
            let (input, began) = (mutator.input(), Instant::now());
            let Some(outcome) = attempt(check, &input) else { return Err(shrink(check, input)) };
            tally.slowest = tally.slowest.max(began.elapsed());
            tally.accepted += u64::from(outcome.is_ok());
            let (Ok(answer) | Err(answer)) = outcome;
            if tally.answers.len() < MAX_CORPUS && tally.answers.insert(wording(&answer)) {
                mutator.keep(input);
            }
        }
        Ok(tally)
    }
}

/// Without numbers and quotations, which differ between answers of one kind.
fn wording(answer: &str) -> String {
    answer.split('"').step_by(2).flat_map(str::chars).filter(char::is_ascii_alphabetic).collect()
}

/// `None` after a panic, which prints nothing.
fn attempt(check: &dyn Fn(&[u8]) -> Outcome, input: &[u8]) -> Option<Outcome> {
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_QUIET.get() {
                print(panic);
            }
        }));
    });
    IS_QUIET.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| check(input)));
    IS_QUIET.set(false);
    outcome.ok()
}

/// Takes out ever smaller pieces, as long as the rest still panics.
fn shrink(check: &dyn Fn(&[u8]) -> Outcome, mut input: Vec<u8>) -> Vec<u8> {
    let (mut length, mut at) = (input.len().div_ceil(2), 0);
    for _ in 0..MAX_SHRINKS {
        if at >= input.len() {
            (length, at) = (length / 2, 0);
        }
        if length == 0 {
            break;
        }
        let shorter = [&input[..at], input.get(at + length..).unwrap_or_default()].concat();
        match attempt(check, &shorter) {
            None => input = shorter,
            Some(_) => at += length,
        }
    }
    input
}

/// The fault lies behind three checks, and no seed passes the first.
#[test]
fn a_planted_panic_is_found_and_shrunk() {
    let parse = |input: &[u8]| {
        let text = String::from_utf8_lossy(input);
        let Some((_, rest)) = text.split_once("size") else { return Ok("plain".to_owned()) };
        let (_, rest) = rest.split_once('<').ok_or("no bracket")?;
        let (_, rest) = rest.split_once('>').ok_or("no end")?;
        Ok(rest[rest.len().min(1)..].len().to_string())
    };
    let target = Target { seeds: &["name=a,cache=none"], words: "size < >", quick: 50_000 };
    let found = String::from_utf8_lossy(&target.search(0, target.quick, &parse).unwrap_err()).into_owned();
    assert!(found.starts_with("size<>") && found.chars().count() == 7 && !found.is_ascii(), "{found:?}");
}
