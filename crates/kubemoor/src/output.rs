//! Printing that survives a closed pipe, where `println!` would panic.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

pub const COULD_NOT_RUN: u8 = 2;

/// Prints a command's whole result.
pub fn print(text: &str) -> ExitCode {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => fail(format_args!("cannot print: {error}")),
        _ => ExitCode::SUCCESS,
    }
}

/// Prints a line that is not part of the result.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

pub fn fail(error: impl Display) -> ExitCode {
    note(format_args!("error: {error}"));
    ExitCode::from(COULD_NOT_RUN)
}
