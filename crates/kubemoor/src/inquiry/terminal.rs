//! Colour, width and progress, each only where a person is looking.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use kubemoor_doctor::Style;

use crate::output;

const NARROWEST: usize = 30;

pub fn style(unfolds: bool) -> Style {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_terminal = stdout().is_terminal();
    let of_terminal =
        || console::Term::stdout().size_checked().filter(|_| is_terminal).map(|(_, width)| width.into());
    let width = variable("COLUMNS").and_then(|columns| columns.parse::<usize>().ok()).or_else(of_terminal);
    Style {
        width: width.filter(|&width| width > 0).map(|width| width.max(NARROWEST)),
        has_colour: is_terminal
            && variable("NO_COLOR").is_none()
            && variable("TERM").is_none_or(|term| term != "dumb"),
        unfolds,
    }
}

/// A spinner on standard error, if that is a terminal. It leaves nothing behind.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}");
        let bar =
            ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }

    pub fn step(&self, what: &str) {
        self.0.set_message(what.to_owned());
    }

    pub fn note(&self, line: &str) {
        self.0.suspend(|| output::note(kubemoor_core::printable(line)));
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
