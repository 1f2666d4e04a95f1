//! `kubemoor doctor`, `explain` and `plan`.

mod gather;
mod inherit;
mod storage;
mod terminal;

pub use self::gather::driver_config;
pub use self::storage::read_storage;
pub use self::terminal::Spinner;

use std::process::ExitCode;

use kubemoor_doctor::Report;

use self::gather::Gathered;
use crate::cli::{ExplainArgs, InquiryArgs, OutputFormat, Topic};
use crate::output;

pub fn doctor(args: &InquiryArgs) -> ExitCode {
    answer(args, |gathered| Ok(gathered.case.diagnose()))
}

pub fn plan(args: &InquiryArgs) -> ExitCode {
    if args.setup().is_none() && !args.credentials_from_cluster {
        return output::fail(
            "a plan needs the cloud: give --credentials-from-cluster, --config, or --cloud-provider and its configuration",
        );
    }
    answer(args, |gathered| gathered.unusable_config.map_or_else(|| Ok(gathered.case.plan()), Err))
}

pub fn explain(args: &ExplainArgs) -> ExitCode {
    match args.topic() {
        Err(error) => output::fail(error),
        Ok(Topic::Code(code)) if args.inquiry.output == OutputFormat::Json => {
            let (name, severity) = (code.as_str(), code.severity().as_str());
            let page =
                serde_json::json!({"code": name, "severity": severity, "page": kubemoor_doctor::page(code)});
            output::print(&format!("{page:#}\n"))
        }
        Ok(Topic::Code(code)) => output::print(&terminal::style(false).page(code)),
        Ok(Topic::Object { kind, namespace, name }) => answer(&args.inquiry, |gathered| {
            gathered.case.explain(kind, namespace.unwrap_or(&gathered.namespace), name)
        }),
    }
}

fn answer(args: &InquiryArgs, ask: impl FnOnce(Gathered) -> Result<Report, String>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let gathered = runtime.map_err(|error| format!("cannot start: {error}")).and_then(|runtime| {
        let gathered = runtime.block_on(gather::gather(args));
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        gathered
    });
    let report = match gathered.and_then(ask) {
        Ok(report) => report,
        Err(error) => return output::fail(error),
    };
    show(&report, args.output, args.all)
}

/// A report that found nothing, and could not read all that it asked for, exits as a command that could not run.
pub fn show(report: &Report, format: OutputFormat, unfolds: bool) -> ExitCode {
    let printed = output::print(&match format {
        OutputFormat::Text => report.text(terminal::style(unfolds)),
        OutputFormat::Json => report.json(),
    });
    if printed != ExitCode::SUCCESS {
        printed
    } else if !report.is_clean() {
        ExitCode::FAILURE
    } else if !report.is_whole() {
        ExitCode::from(2)
    } else {
        ExitCode::SUCCESS
    }
}
