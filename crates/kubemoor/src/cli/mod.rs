//! The command line, which must also take whatever an existing manifest passes to a Go controller.

mod args;
mod compat;
mod controllers;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

pub use self::args::{RunArgs, ServingArgs};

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
    /// Print the NodeGroup CustomResourceDefinition, to be applied
    Crds,
    /// Turn another tool's objects into NodeGroups
    #[command(subcommand)]
    Import(Import),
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
    let (arguments, ignored) = compat::translate(arguments);
    Ok(Invocation { command: Cli::try_parse_from(arguments)?.command, ignored })
}

#[cfg(test)]
mod tests;
