//! `kubemoor redact`.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use kubemoor_doctor::{DUMP_COMMAND, Dump, Harmless};

use crate::clouds::KNOWN_CLOUDS;
use crate::output;

pub fn main() -> ExitCode {
    if stdin().is_terminal() {
        return output::fail(format_args!("nothing is piped in; to make a dump, run:\n  {DUMP_COMMAND}"));
    }
    let mut dump = Dump::redacting(Harmless {
        is_variable: |name| KNOWN_CLOUDS.iter().any(|cloud| cloud.is_setting(name)),
        is_flag: crate::cli::is_flag_of_a_server,
    });
    match dump.read("standard input", stdin().lock()).and_then(|()| dump.redacted()) {
        Ok(list) => output::print(&list),
        Err(error) => output::fail(error),
    }
}
