//! Printing that survives a closed pipe, where `println!` would panic.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints a line of the task's result.
pub fn print(line: impl Display) {
    _ = writeln!(io::stdout(), "{line}");
}

/// Prints a line of progress, or an error.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}
