//! A dump, from its bytes to what `doctor` and `explain` print of it.

use jiff::Timestamp;
use kubemoor_core::Settings;
use kubemoor_doctor::Dump;
use kubemoor_doctor::snapshot::Snapshot;
use kubemoor_doctor::{DoctorInput, Style};
use kubemoor_provider::KnownCloud;

use super::*;
use crate::configs::YAML_WORDS;

static CLOUDS: &[KnownCloud] = &[KnownCloud { has_network: true, ..kubemoor_proxmox::DESCRIPTOR.facts }];
const STYLE: Style = Style { width: Some(60), has_colour: false, unfolds: false };
const WORDS: &str = "items NodeList Deployment DaemonSet VolumeAttachment CSINode Running Bound False Ei k3s \
                     9999-12-30T22:00:00Z -009999-01-02T01:59:59Z";

fn read(input: &[u8]) -> Result<Snapshot, String> {
    let mut dump = Dump::default();
    dump.read("dump", input).and_then(|()| dump.finish()).map_err(|error| error.to_string())
}

fn check(input: &[u8]) -> Outcome {
    let snapshot = read(input);
    if let Some(text) = plain_text(input) {
        assert_eq!(
            read(&as_utf16(text)).is_ok(),
            snapshot.is_ok(),
            "as UTF-16 with CRLF, it reads differently"
        );
    }
    let text = String::from_utf8_lossy(input);
    let is_in_place = text
        .lines()
        .filter(|line| line.contains(SECRET))
        .all(|line| line.trim_start_matches([' ', '"']).starts_with("token"));
    let snapshot = snapshot.inspect_err(|error| {
        assert_printable(error);
        assert!(!is_in_place || !error.contains(SECRET), "{error}");
    });
    // Names are quoted bare, and would make each answer look new.
    let snapshot = snapshot
        .map_err(|error| error.lines().next().unwrap().rsplitn(4, ' ').take(3).collect::<String>())?;

    let case = DoctorInput::new(snapshot, Settings::default(), CLOUDS, Timestamp::constant(1_800_000_000, 0));
    let stories = ["node", "pod", "service", "pvc", "storageclass"]
        .map(|kind| case.explain(kind.parse().unwrap(), "default", "a"));
    let report = case.diagnose();
    for report in stories.iter().flatten().chain([&report]) {
        assert_printable(&report.text(STYLE));
    }
    let json: serde_json::Value = serde_json::from_str(&report.json()).unwrap();
    Ok(json["findings"].as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap()).collect())
}

#[test]
fn yaml_dumps() {
    Target { seeds: &[include_str!("seeds/dump.yaml")], words: &format!("{WORDS} {YAML_WORDS}"), quick: 80 }
        .fuzz(check);
}

#[test]
fn json_dumps() {
    Target {
        seeds: &[include_str!("seeds/dump.json")],
        words: &format!("{WORDS} [] {{}} \\u001b \\ud800"),
        quick: 100,
    }
    .fuzz(check);
}
