//! How the demo looks.

use std::env;
use std::io::{self, IsTerminal};
use std::time::Duration;

use crate::output::print;
use crate::table::Table;

const WIDTH: usize = 96;
const READING_PAUSE: Duration = Duration::from_millis(1500);

/// The values are ANSI's codes.
#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Cyan = 36,
}

pub struct Narrator {
    is_watched: bool,
    has_colour: bool,
}

impl Narrator {
    pub fn new() -> Self {
        let is_watched = io::stdout().is_terminal();
        let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { is_watched, has_colour: is_watched && !is_plain }
    }

    pub fn title(&self, text: &str) {
        print(format!("\n{}", self.paint(Style::Bold, text)));
    }

    pub fn say(&self, text: &str) {
        self.hang("", Style::Dim, text);
    }

    /// Tells of something that has come true.
    pub fn confirm(&self, text: &str) {
        self.hang("✓ ", Style::Green, text);
    }

    pub fn aside(&self, text: &str) {
        print(format!("\n{}", self.paint(Style::Dim, text)));
    }

    /// A line to copy, which is therefore never wrapped.
    pub fn command(&self, line: &str) {
        print(format!("     {}", self.paint(Style::Cyan, line)));
    }

    pub fn gap(&self) {
        print("");
    }

    pub fn table<const COLUMNS: usize>(&self, table: &Table<COLUMNS>) {
        self.gap();
        for (index, line) in table.lines().enumerate() {
            print(format!("     {}", if index == 0 { self.paint(Style::Dim, &line) } else { line }));
        }
        self.gap();
    }

    /// Wraps `text` to the right of `label`.
    pub fn hang(&self, label: &str, style: Style, text: &str) {
        let indent = label.chars().count();
        let lines = wrap(text, WIDTH.saturating_sub(indent));
        print(format!("   {}{}", self.paint(style, label), lines.join(&format!("\n   {:indent$}", ""))));
    }

    /// Gives a person time to read.
    pub async fn pause(&self) {
        if self.is_watched {
            tokio::time::sleep(READING_PAUSE).await;
        }
    }

    fn paint(&self, style: Style, text: &str) -> String {
        if self.has_colour { format!("\x1b[{}m{text}\x1b[0m", style as u8) } else { text.to_owned() }
    }
}

/// Breaks between words only, so that a long name can still be copied.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_fill_the_width_and_words_stay_whole() {
        assert_eq!(wrap("ab cd e unbreakable f", 5), ["ab cd", "e", "unbreakable", "f"]);
    }
}
