//! Takes the place of the binary's module of this name, and keeps what is printed.

use std::cell::RefCell;
use std::fmt::Display;
use std::process::ExitCode;

pub const COULD_NOT_RUN: u8 = 2;

thread_local! {
    pub static PRINTED: RefCell<String> = RefCell::default();
    pub static NOTED: RefCell<String> = RefCell::default();
}

pub fn print(text: &str) -> ExitCode {
    PRINTED.with_borrow_mut(|printed| printed.push_str(text));
    ExitCode::SUCCESS
}

pub fn note(line: impl Display) {
    NOTED.with_borrow_mut(|noted| noted.push_str(&format!("{line}\n")));
}

pub fn fail(error: impl Display) -> ExitCode {
    note(error);
    ExitCode::from(COULD_NOT_RUN)
}
