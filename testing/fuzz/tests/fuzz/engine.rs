//! Runs a target on damaged copies of valid inputs.
//!
//! A plain `cargo test` tries a fixed set, so that it never fails by chance. Under `cargo bolero`, libFuzzer chooses the
//! damage, guided by coverage.

use std::panic::{self, AssertUnwindSafe};

use crate::mutation::Mutator;

/// Enough choices for the most edits that one input gets.
const CHOICE_BYTES: usize = 256;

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

impl Target<'_> {
    pub fn fuzz(self, check: impl Fn(&[u8]) -> Outcome) {
        let words: Vec<_> = self.words.split(' ').collect();
        let attempt = AssertUnwindSafe(|choices: &[u8]| {
            let input = Mutator::new(choices, self.seeds, &words).input();
            panic::catch_unwind(AssertUnwindSafe(|| check(&input))).unwrap_or_else(|panic| {
                eprintln!("this input fails: b\"{}\"", input.escape_ascii());
                panic::resume_unwind(panic)
            })
        });
        #[cfg(fuzzing)]
        {
            let location = running_test();
            if !location.should_run() {
                return;
            }
            bolero::test(location).for_each(|choices: &[u8]| _ = attempt(choices));
        }

        for seed in self.seeds {
            check(seed.as_bytes()).unwrap_or_else(|why| panic!("the seed {seed:?} is refused: {why}"));
        }
        let (mut random, mut choices) = (fastrand::Rng::with_seed(0), [0; CHOICE_BYTES]);
        let mut accepted = 0;
        for _ in 0..self.quick {
            random.fill(&mut choices);
            accepted += u64::from(attempt(&choices).is_ok());
        }
        assert!(accepted > 0, "no input got past the syntax, so nothing was checked");
    }

    pub fn fuzz_text(self, check: impl Fn(&str) -> Outcome) {
        self.fuzz(|input| check(&String::from_utf8_lossy(input)));
    }
}

/// `bolero::check!` would name every target after the function that they share, so that `cargo bolero` could select none.
#[cfg(fuzzing)]
fn running_test() -> bolero::TargetLocation {
    let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
    bolero::TargetLocation {
        package_name: env!("CARGO_PKG_NAME"),
        manifest_dir: env!("CARGO_MANIFEST_DIR"),
        module_path: module_path!(),
        file: file!(),
        line: line!(),
        item_path: format!("fuzz::{name}::__bolero_item_path__").leak(),
        test_name: None,
    }
}

#[test]
#[should_panic(expected = "is not a char boundary")]
fn a_planted_panic_is_found() {
    Target { seeds: &["name=a,size=1"], words: "", quick: 2000 }.fuzz_text(|text| {
        let (_, size) = text.split_once("size=").ok_or("no size")?;
        Ok(size[size.len().min(1)..].to_owned())
    });
}
