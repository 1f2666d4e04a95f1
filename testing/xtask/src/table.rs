//! Text in columns.

use std::iter;

pub struct Table<const COLUMNS: usize> {
    heading: [String; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(heading: [&str; COLUMNS], rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Self {
        Self { heading: heading.map(str::to_owned), rows: rows.into_iter().collect() }
    }

    /// The heading and then each row, as kubectl lays them out.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.padded().map(|cells| cells.join("  ").trim_end().to_owned())
    }

    pub fn markdown(&self) -> String {
        let mut lines: Vec<_> = self.padded().map(|cells| format!("| {} |", cells.join(" | "))).collect();
        lines.insert(1, format!("|{}|", self.widths().map(|width| "-".repeat(width + 2)).join("|")));
        lines.join("\n")
    }

    fn all_rows(&self) -> impl Iterator<Item = &[String; COLUMNS]> {
        iter::once(&self.heading).chain(&self.rows)
    }

    fn widths(&self) -> [usize; COLUMNS] {
        std::array::from_fn(|column| {
            self.all_rows().map(|row| row[column].chars().count()).max().unwrap_or(0)
        })
    }

    fn padded(&self) -> impl Iterator<Item = Vec<String>> {
        let widths = self.widths();
        self.all_rows()
            .map(move |row| iter::zip(row, widths).map(|(cell, width)| format!("{cell:width$}")).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_characters() {
        let table = Table::new(["A", "Time"], [["1–2".to_owned(), "3".to_owned()]]);
        assert_eq!(table.lines().collect::<Vec<_>>(), ["A    Time", "1–2  3"]);
        assert_eq!(table.markdown(), "| A   | Time |\n|-----|------|\n| 1–2 | 3    |");
    }
}
