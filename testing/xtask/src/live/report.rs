//! The report, which goes to standard output a line at a time.

use std::fmt::Display;
use std::time::Instant;

use anyhow::{Result, bail};

use crate::output::print;

pub struct Report;

impl Report {
    /// `claim` is what Kubemoor assumes, and `proof` gives what it saw of that.
    pub async fn check(&self, claim: &str, proof: impl Future<Output = Result<impl Display>>) -> Result<()> {
        let began = Instant::now();
        match proof.await {
            Ok(seen) => print(format!("ok      {claim} ({:.1?}) {seen}", began.elapsed()).trim_end()),
            Err(error) => {
                print(format!(
                    "FAILED  {claim}\n        {}",
                    format!("{error:#}").replace('\n', "\n        ")
                ));
                bail!("a check failed: {claim}");
            }
        }
        Ok(())
    }

    pub fn skip(&self, claim: &str, why: &str) {
        print(format!("skipped {claim}: {why}"));
    }
}
