use std::io::IsTerminal;

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Logs to standard error. Libraries stay silent at any verbosity: their failures come back as
/// errors that are reported with a remedy, and their debug output can hold credentials.
pub fn init(format: Format, log_calls: bool) {
    let filter = Targets::new()
        .with_default(LevelFilter::OFF)
        .with_target("kubemoor", if log_calls { Level::DEBUG } else { Level::INFO });
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let has_colour =
        std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let layer = match format {
        Format::Text => layer.with_ansi(has_colour).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();
}
