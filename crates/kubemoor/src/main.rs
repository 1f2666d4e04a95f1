//! The binary: flags, wiring and printing.

mod cli;
mod clouds;
mod csi;
mod import;
mod inquiry;
mod logging;
mod output;
mod redact;
mod run;
mod volume;

use std::process::ExitCode;

use crate::cli::{Command, Import, Invocation};

fn main() -> ExitCode {
    // Fails only if one is installed already.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let Invocation { command, ignored } =
        cli::parse(std::env::args_os()).unwrap_or_else(|error| error.exit());
    match command {
        Command::Run(args) => run::main(&args, &ignored),
        Command::Csi(plugin) => csi::main(&plugin, &ignored),
        Command::Doctor(args) => inquiry::doctor(&args),
        Command::Explain(args) => inquiry::explain(&args),
        Command::Plan(args) => inquiry::plan(&args),
        Command::Redact => redact::main(),
        Command::Completions { shell } => output::print(&cli::completions(shell)),
        Command::Volume(args) => volume::main(&args),
        Command::Crds => output::print(kubemoor_cluster::CRDS),
        Command::Import(Import::Kops(args)) => import::kops(&args),
    }
}
