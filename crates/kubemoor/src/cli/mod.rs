//! The command line, which must also take whatever an existing manifest passes to a Go controller.

mod args;
mod compat;
mod csi_compat;
mod inquiry;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::args::{KubernetesArgs, RunArgs, ServingArgs, boolean};
pub use self::inquiry::{ExplainArgs, InquiryArgs, OutputFormat, Topic, inherited_flags};

const EXIT_STATUS: &str =
    "Exit status: 0 if all is well; 1 for a warning, an error or a planned change; 2 if it could not run.";

#[derive(Parser)]
#[command(name = "kubemoor", bin_name = "kubemoor", version, about, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the controller. Flags with no subcommand do the same
    #[command(
        args_override_self = true,
        after_help = "The other flags of the Go controllers are accepted, and logged as having no effect."
    )]
    Run(Box<RunArgs>),
    /// Run a plugin of the CSI driver
    #[command(subcommand)]
    Csi(Box<crate::csi::Plugin>),
    /// Say what is wrong, and how to fix it. Only reads
    #[command(args_override_self = true, after_help = EXIT_STATUS)]
    Doctor(Box<InquiryArgs>),
    /// Tell one object's story, or show the page of a Finding's code. Only reads
    #[command(args_override_self = true, after_help = EXIT_STATUS)]
    Explain(Box<ExplainArgs>),
    /// Show what `run` would change. Only reads
    #[command(args_override_self = true, after_help = EXIT_STATUS)]
    Plan(Box<InquiryArgs>),
    /// Copy a dump from standard input, without pods' variables and whatever else could hold a secret
    Redact,
    /// List volumes, or give one another claim or another Proxmox host
    Volume(Box<crate::volume::VolumeArgs>),
    /// Print the NodeGroup CustomResourceDefinition, to be applied
    Crds,
    /// Turn another tool's objects into NodeGroups
    #[command(subcommand)]
    Import(Import),
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Import {
    /// Print a NodeGroup for each kOps InstanceGroup
    Kops(crate::import::KopsArgs),
}

pub struct Invocation {
    pub command: Command,
    /// A line for the log about each flag that was accepted and changes nothing.
    pub ignored: Vec<String>,
}

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Invocation, clap::Error> {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let (arguments, ignored, name) = if is_plugin(&arguments) {
        (subcommand_first(arguments), Vec::new(), "kubectl moor")
    } else {
        let (arguments, ignored) = compat::translate(arguments);
        (arguments, ignored, "kubemoor")
    };
    let matches = Cli::command().bin_name(name).try_get_matches_from(arguments)?;
    Ok(Invocation { command: Cli::from_arg_matches(&matches)?.command, ignored })
}

/// This process's command line again, with `flags` before its own, which therefore win.
pub fn parse_with(flags: &[String]) -> Result<Command, clap::Error> {
    let mut arguments = subcommand_first(std::env::args_os().collect());
    let after_subcommand = arguments.len().min(2);
    arguments.splice(after_subcommand..after_subcommand, flags.iter().map(OsString::from));
    parse(arguments).map(|invocation| invocation.command)
}

/// Whether `run` or a CSI plugin uses this flag, in either of the spellings that Go allows.
pub fn is_flag_of_a_server(name: &str) -> bool {
    let (cli, name) = (Cli::command(), name.replace('_', "-"));
    let plugins = cli.find_subcommand("csi").into_iter().flat_map(clap::Command::get_subcommands);
    let mut flags = plugins.chain(cli.find_subcommand("run")).flat_map(clap::Command::get_arguments);
    flags.any(|flag| flag.get_long() == Some(&name))
}

/// As a plugin it never starts the controller unasked.
fn is_plugin(arguments: &[OsString]) -> bool {
    let program = arguments.first().and_then(|path| std::path::Path::new(path).file_name());
    program.is_some_and(|name| name.as_encoded_bytes().starts_with(b"kubectl-"))
}

/// kubectl's users put `--context` anywhere.
fn subcommand_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_subcommand = |word: &OsString| Cli::command().find_subcommand(word).is_some();
    if let Some(at) = arguments.iter().skip(1).position(is_subcommand) {
        arguments[1..=at + 1].rotate_right(1);
    }
    arguments
}

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kubemoor", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

#[cfg(test)]
mod tests;
