//! The scenario in which `doctor` reads the dump of a cluster of the largest size that Kubernetes supports.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{Program, ScratchDir};
use serde_json::Value;

use super::Args;
use super::fixture::STEP_TIMEOUT;
use super::report::{Report, Verdict, mebibytes};
use super::spread::Spread;
use crate::cargo;
use crate::output::note;
use crate::table::Table;

const NODES: usize = 5000;
const PODS: usize = 50_000;
/// One object in this many is stuck: a Node keeps its taint, or a pod waits.
const STUCK_SHARE: usize = 25;
const TIME_LIMIT_SECONDS: f64 = 30.0;
/// Stands for an object's number in its template.
const NUMBER: &str = "NUMBER";

#[derive(Clone, Copy, Debug)]
enum Format {
    Json,
    Yaml,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let (dir, mut rows) = (ScratchDir::new()?, Vec::new());
    let path = dir.path().join("dump");
    for format in [Format::Json, Format::Yaml] {
        write(&path, format)?;
        let (name, size) = (format!("{format:?}").to_uppercase(), mebibytes(path.metadata()?.len()));
        let (mut times, mut peak) = (Vec::new(), 0.0_f64);
        for _ in 0..args.runs {
            let (time, bytes) = diagnose(&dir, &path).await?;
            note(format!("dump, {name}: {time:.2?}"));
            times.push(time.as_secs_f64());
            peak = peak.max(mebibytes(bytes));
        }
        let time = Spread::of(times);
        let verdict =
            |target, measured, is_met| Verdict { target, case: format!("dump, {name}"), measured, is_met };
        report.add_verdicts([
            verdict(
                format!("Under {TIME_LIMIT_SECONDS} s"),
                format!("{:.1} s", time.median),
                time.median < TIME_LIMIT_SECONDS,
            ),
            verdict(
                "Less memory than the dump's size".to_owned(),
                format!("{peak:.0} of {size:.0} MiB"),
                peak < size,
            ),
        ]);
        rows.push([name, format!("{size:.0}"), time.to_string(), format!("{peak:.1}")]);
    }
    let title = format!("`doctor` on a dump of {NODES} Nodes and {PODS} pods");
    report.add_table(&title, &Table::new(["Format", "Size, MiB", "Time, s", "Peak MiB"], rows));
    Ok(())
}

/// The time, and the peak of memory as last seen while it ran.
async fn diagnose(dir: &ScratchDir, dump: &Path) -> Result<(Duration, u64)> {
    let program = Program::new(cargo::built("release", "kubemoor")?).arg("doctor").flag("--from-file", dump);
    let (start, mut peak) = (Instant::now(), 0);
    let doctor = program.spawn(dir.path().join("doctor.log"))?;
    while doctor.exit_status().is_none() {
        ensure!(start.elapsed() < STEP_TIMEOUT, "doctor does not end");
        peak = doctor.peak_memory().unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let time = start.elapsed();
    ensure!(
        doctor.log().contains(&format!("{} Pods are Pending", PODS / STUCK_SHARE)),
        "{}",
        doctor.log_tail()
    );
    Ok((time, peak))
}

/// One List, laid out as kubectl does.
fn write(path: &Path, format: Format) -> Result<()> {
    let node = NodeBuilder::new(format!("node-{NUMBER}"));
    let placed =
        node.clone().provider_id(format!("hcloud://{NUMBER}")).label("topology.kubernetes.io/zone", "a");
    let nodes =
        [serde_json::to_value(placed.build()?)?, serde_json::to_value(node.uninitialized().build()?)?];
    let running: Value = serde_json::from_str(include_str!("dump_pod.json"))?;
    let mut waiting = running.clone();
    waiting["spec"]["nodeName"] = "".into();
    waiting["status"] = serde_json::json!({"phase": "Pending", "conditions": [{"reason": "Unschedulable"}]});

    let (head, between, tail) = match format {
        Format::Json => (
            "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n",
            ",\n",
            "\n    ],\n    \"kind\": \"List\"\n}\n",
        ),
        Format::Yaml => ("apiVersion: v1\nitems:\n", "\n", "\nkind: List\n"),
    };
    let (mut file, mut before) = (BufWriter::new(File::create(path)?), head);
    for ([sound, stuck], count) in [(nodes, NODES), ([running, waiting], PODS)] {
        let (sound, stuck) = (item(&sound, format)?, item(&stuck, format)?);
        for number in 0..count {
            let template = if number % STUCK_SHARE == 0 { &stuck } else { &sound };
            write!(file, "{before}{}", template.replace(NUMBER, &number.to_string()))?;
            before = between;
        }
    }
    file.write_all(tail.as_bytes())?;
    Ok(file.flush()?)
}

fn item(object: &Value, format: Format) -> Result<String> {
    Ok(match format {
        Format::Json => {
            let text = serde_json::to_string_pretty(object)?;
            let indent =
                |line: &str| format!("{}{line}", " ".repeat(8 + line.len() - line.trim_start().len()));
            text.lines().map(indent).collect::<Vec<_>>().join("\n")
        }
        Format::Yaml => format!("- {}", serde_saphyr::to_string(object)?.trim_end().replace('\n', "\n  ")),
    })
}
