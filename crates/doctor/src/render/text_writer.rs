//! Lines and columns. All text passes through here, and is stripped of characters that could control a terminal.

use anstyle::{AnsiColor, Style as Paint};
use kubemoor_core::printable;
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use super::Style;
use crate::report::ReportTable;

pub(super) const PLAIN: Paint = Paint::new();
pub(super) const BOLD: Paint = Paint::new().bold();
pub(super) const RED: Paint = AnsiColor::Red.on_default();
pub(super) const YELLOW: Paint = AnsiColor::Yellow.on_default();
pub(super) const GREEN: Paint = AnsiColor::Green.on_default();
pub(super) const CYAN: Paint = AnsiColor::Cyan.on_default();

/// A no-break space: one column wide, and never a place to wrap a line.
const GLUE: &str = "\u{a0}";
const GUTTER: usize = 2;
/// A longer name stands on a line of its own.
const WIDEST_NAME: usize = 30;
/// With less room for the last column, cells go beneath each other.
const NARROWEST_TEXT: usize = 24;

pub(super) struct TextWriter {
    pub style: Style,
    text: String,
    /// The commands in the text that is being written. Each stays on one line, so that it can be copied.
    commands: Vec<String>,
}

impl TextWriter {
    pub fn new(style: Style) -> Self {
        Self { style, text: String::new(), commands: Vec::new() }
    }

    pub fn finish(self) -> String {
        format!("{}\n", self.text.trim_end())
    }

    pub fn gap(&mut self) {
        self.text.push('\n');
    }

    fn room(&self, indent: usize) -> usize {
        self.style.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(1))
    }

    fn wrap(&self, text: &str, room: usize) -> Vec<String> {
        if display_width(text) <= room {
            return vec![text.to_owned()];
        }
        let options = Options::new(room).break_words(false).word_splitter(WordSplitter::NoHyphenation);
        let glue = |text: String, command: &String| text.replace(command, &command.replace(' ', GLUE));
        let glued = self.commands.iter().fold(text.to_owned(), glue);
        textwrap::wrap(&glued, options).iter().map(|line| line.replace(GLUE, " ")).collect()
    }

    fn put(&mut self, paint: Paint, line: &str) {
        let paint = if self.style.has_colour { paint } else { PLAIN };
        self.text.push_str(&format!("{paint}{}{paint:#}\n", line.trim_end()));
    }

    /// `lead` begins the first line, and the text goes on at column `indent`.
    fn hang(&mut self, paint: Paint, lead: &str, indent: usize, text: &str) {
        let mut lead = Some(lead);
        for line in self.wrap(&printable(text), self.room(indent)) {
            let lead = lead.take().unwrap_or_default();
            let padding = " ".repeat(indent.saturating_sub(display_width(lead)));
            self.put(paint, &format!("{lead}{padding}{line}"));
        }
    }

    pub fn line(&mut self, paint: Paint, indent: usize, text: &str) {
        self.hang(paint, "", indent, text);
    }

    /// Its further lines are indented, so that it stands out from what follows.
    pub fn heading(&mut self, paint: Paint, text: &str) {
        for (at, line) in self.wrap(&printable(text), self.room(4)).into_iter().enumerate() {
            self.put(paint, &format!("{}{line}", if at == 0 { "" } else { "    " }));
        }
    }

    pub fn marked(&mut self, paint: Paint, mark: char, text: &str) {
        self.hang(paint, &format!("  {mark}"), 4, text);
    }

    pub fn pairs(&mut self, indent: usize, pairs: &[(String, String)]) {
        let names: Vec<_> = pairs.iter().map(|(name, _)| printable(name)).collect();
        let widths = names.iter().map(|name| display_width(name)).filter(|&width| width <= WIDEST_NAME);
        let column = indent + widths.max().unwrap_or(0) + GUTTER;
        let column = if self.room(column) < NARROWEST_TEXT { indent + GUTTER } else { column };
        for (name, (_, text)) in names.iter().zip(pairs) {
            if indent + display_width(name) + GUTTER <= column {
                self.hang(PLAIN, &format!("{}{name}", " ".repeat(indent)), column, text);
            } else {
                self.line(PLAIN, indent, name);
                self.line(PLAIN, column, text);
            }
        }
    }

    pub fn pairs_with_commands(&mut self, indent: usize, pairs: &[(String, String)], commands: &[String]) {
        self.commands = commands.to_vec();
        self.pairs(indent, pairs);
        self.commands.clear();
    }

    pub fn table_with_commands(&mut self, indent: usize, table: &ReportTable, commands: &[String]) {
        self.commands = commands.to_vec();
        self.table(indent, table.columns, &table.rows);
        self.commands.clear();
    }

    pub fn table(&mut self, indent: usize, columns: &[&str], rows: &[Vec<String>]) {
        let header: Vec<_> = columns.iter().map(|&column| column.to_owned()).collect();
        let rows: Vec<Vec<_>> =
            rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let all = || std::iter::once(&header).chain(&rows);
        let width =
            |at: usize| all().filter_map(|row| row.get(at)).map(|cell| display_width(cell) + GUTTER).max();
        let widths: Vec<_> = (0..columns.len().saturating_sub(1)).filter_map(width).collect();
        let last = indent + widths.iter().sum::<usize>();
        if self.room(last) < NARROWEST_TEXT {
            for row in &rows {
                self.stack(indent, columns, row);
            }
            return;
        }
        for (at, row) in all().enumerate() {
            let padded = |(cell, &width): (&String, &usize)| {
                format!("{cell}{}", " ".repeat(width - display_width(cell)))
            };
            let lead = " ".repeat(indent) + &row.iter().zip(&widths).map(padded).collect::<String>();
            self.hang(if at == 0 { BOLD } else { PLAIN }, &lead, last, row.last().map_or("", String::as_str));
        }
    }

    fn stack(&mut self, indent: usize, columns: &[&str], row: &[String]) {
        let cells = columns.iter().zip(row).skip(1).filter(|(_, cell)| !cell.is_empty());
        let cells: Vec<_> =
            cells.map(|(column, cell)| format!("{}: {cell}", column.to_lowercase())).collect();
        self.line(PLAIN, indent, row.first().map_or("", String::as_str));
        self.line(PLAIN, indent + GUTTER, &cells.join(", "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stays_on_one_line_whatever_its_quoted_words_hold() {
        let command = format!("kubectl delete node {}", kubemoor_core::shell_word("it's; echo y, or z"));
        let mut writer = TextWriter::new(Style { width: None, has_colour: false, unfolds: false });
        writer.commands.push(command.clone());
        let lines = writer.wrap(&format!("run: {command}; then wait"), 10);
        assert_eq!(lines, ["run:", &format!("{command};"), "then wait"]);
    }
}
