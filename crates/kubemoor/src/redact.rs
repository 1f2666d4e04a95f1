//! `kubemoor redact`.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use clap::ValueEnum;
use kubemoor_cluster::{DUMP_COMMAND, Dump};

use crate::output;
use crate::providers::ProviderName;

pub fn main() -> ExitCode {
    if stdin().is_terminal() {
        return output::fail(format_args!("nothing is piped in; to make a dump, run:\n  {DUMP_COMMAND}"));
    }
    let mut dump = Dump::redacting(|name| {
        ProviderName::value_variants().iter().any(|provider| provider.is_setting(name))
    });
    match dump.read("standard input", stdin().lock()).and_then(|()| dump.redacted()) {
        Ok(list) => output::print(&list),
        Err(error) => output::fail(error),
    }
}
