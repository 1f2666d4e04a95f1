//! Single values: in configs, in flags and on Nodes.

use std::time::Duration;

use kubemoor_core::cloud::{Instance, InstanceRef};
use kubemoor_core::cluster::{Condition, Node, NodeMarks};
use kubemoor_core::controllers::{Controller, Controllers};
use kubemoor_core::{Code, Finding, JsonSize, Uuid, glob, label};
use kubemoor_hetzner::Hetzner;
use kubemoor_openstack::OpenStack;
use kubemoor_proxmox::Proxmox;
use kubemoor_support::config::parse_duration;
use kubemoor_support::http::Endpoint;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::*;

const UUID: &str = "5f0c1e2a-0000-4000-8000-0000000000e1";

#[test]
fn durations() {
    Target { seeds: &["1h30m", "+1.5s", "20 MS", "0"], words: "ns us µs μs d 8784h .", quick: 2000 }
        .fuzz_text(|text| {
            let duration = parse_duration(text)?;
            let is_near = |other: Duration| other.abs_diff(duration) < Duration::from_micros(1);
            assert!(duration.as_secs() <= 366 * 86_400 && !text.contains('-'));
            assert!(is_near(parse_duration(&format!("{duration:?}")).unwrap()));
            if let Ok(longer) = parse_duration(&format!("{text}1s")) {
                assert!(is_near(longer - Duration::from_secs(1)), "the parts do not add up");
            }
            Ok(text.replace(|c: char| !c.is_alphabetic(), "").chars().take(4).collect())
        });
}

#[test]
fn provider_ids() {
    let files = with_files([
        ("p", &b"clusters: [{url: 'http://127.0.0.1:1', region: lab, username: u, password: p}]"[..]),
        ("o", b"[Global]\nauth-url = http://127.0.0.1:1\ntoken = t\nregion = One\ntls-insecure = true"),
    ]);
    let variables = "HCLOUD_TOKEN=t\nHCLOUD_ENDPOINT=http://127.0.0.1:1\n\
                     ROBOT_ENABLED=1\nROBOT_USER=u\nROBOT_PASSWORD=p\nROBOT_ENDPOINT=http://127.0.0.1:1";
    let loaded = [
        load(&Proxmox { config_file: Some("p".into()) }, &files),
        load(&OpenStack { config_file: Some("o".into()) }, &files),
        load(&Hetzner::default(), &pairs(variables).into_iter().collect()),
    ];
    let profiles: Vec<_> =
        loaded.into_iter().flat_map(|one| one.value.unwrap()).map(|one| one.profile()).collect();
    let with_uuids =
        ["proxmox://", "openstack:///", "openstack://One/", "/"].map(|start| format!("{start}{UUID}"));
    let others = ["proxmox://lab/100", "hcloud://1", "hcloud://bm-2", "hrobot://3"];
    let seeds: Vec<_> = with_uuids.iter().map(String::as_str).chain(others).collect();
    Target { seeds: &seeds, words: "k3s :// bm- %2F", quick: 2000 }.fuzz_text(|text| {
        let mut takers = profiles.iter().filter_map(|profile| {
            match profile.conventions.read_provider_id(text, &Node::default())? {
                InstanceRef::Unserved(_) => None,
                reference => Some((profile, reference)),
            }
        });
        let (profile, reference) = takers.next().ok_or("no account serves it")?;
        assert!(takers.next().is_none(), "it names instances in two accounts");
        if let InstanceRef::Id(id) = &reference {
            assert!(id.chars().all(|c| c.is_ascii_hexdigit() || c == '-'), "{id:?} goes into a URL");
            for written in
                profile.conventions.provider_ids(&Instance { id: id.clone(), ..Instance::default() })
            {
                assert_eq!(
                    profile.conventions.read_provider_id(&written, &Node::default()).as_ref(),
                    Some(&reference)
                );
            }
        }
        Ok(profile.id.to_string())
    });
}

#[test]
fn urls() {
    let seeds = &["https://pve.example:8006/api2/json/ vm-1", "http://[::1]/v3?a#b a/b"];
    Target { seeds, words: "@ u:p@ %2e %2F xn-- //", quick: 1000 }.fuzz_text(|text| {
        let (base, name) = text.split_once(' ').ok_or("no name")?;
        let endpoint: Endpoint = base.parse()?;
        assert_eq!(endpoint.to_string().parse::<Endpoint>().unwrap().to_string(), endpoint.to_string());
        let url = endpoint.url(&["things", name]);
        let rest = url.as_str().strip_prefix(endpoint.url(&["things", ""]).as_str());
        let segment = rest.unwrap_or_else(|| panic!("{url} has left its collection"));
        assert!(!segment.contains(['/', '?', '#']) && url.password().is_none(), "{url}");
        // Twice for what a URL cannot hold, which must then name nothing else.
        let once = percent_decode_str(segment).decode_utf8_lossy();
        assert!(
            once == name || percent_decode_str(&once).decode_utf8_lossy() == name,
            "{url} names another thing"
        );
        Ok(String::new())
    });
}

#[test]
fn globs() {
    fn by_trial(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            (['*', rest @ ..], _) => (0..=text.len()).any(|skipped| by_trial(rest, &text[skipped..])),
            ([symbol, pattern @ ..], [c, text @ ..]) => {
                (*symbol == '?' || symbol == c) && by_trial(pattern, text)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    Target { seeds: &["a*b-? aab-é", "*a*a b-aa"], words: "* ** ? a b", quick: 2000 }.fuzz_text(|text| {
        let (pattern, name) = text.split_once(' ').filter(|_| text.len() < 24).ok_or("no short pair")?;
        let expected = by_trial(&Vec::from_iter(pattern.chars()), &Vec::from_iter(name.chars()));
        assert_eq!(glob::matches(pattern, name), expected);
        Ok(expected.to_string())
    });
}

#[test]
fn labels_and_uuids() {
    Target { seeds: &["AZ 1 (Zürich)", "example.com/a_b", UUID], words: "f ffffffff", quick: 2000 }
        .fuzz_text(|text| {
            let value = label::to_value(text).ok_or("nothing is left")?;
            assert!(label::is_valid_value(&value) && label::is_valid_key(&value), "{value:?}");
            assert_eq!(value == text, label::is_valid_value(text));
            let uuid = Uuid::parse(text).inspect(|uuid| {
                assert_eq!(uuid.to_string().replace('-', ""), text.trim().replace('-', "").to_lowercase());
            });
            Ok(format!("{} {}", uuid.is_some(), label::is_valid_key(text)))
        });
}

#[test]
fn controller_lists() {
    Target { seeds: &["*,-route", "cloud-node, service-lb-controller"], words: "route -service", quick: 500 }
        .fuzz_text(|text| {
            let includes =
                |list: &str| list.parse::<Controllers>().map(|all| all.includes(Controller::Route));
            let has_routes = includes(text).inspect_err(|error| assert_printable(error))?;
            assert_eq!(includes(&format!("-route,{text}")), Ok(false), "the first mention decides");
            assert_eq!(includes(&format!("{text},-route")), Ok(has_routes && text.contains("route")));
            Ok(has_routes.to_string())
        });
}

#[test]
fn marks_and_json_sizes() {
    fn containers(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(containers).sum::<usize>(),
            Value::Object(members) => 1 + members.values().map(containers).sum::<usize>(),
            _ => 0,
        }
    }
    let seeds = &[r#"{"labels":{"a":"b"},"reverts":{"x":{"count":2,"last":"2026-01-01T00:00:00Z"}},
                      "assigned":{"annotation:a/b":{"value":"c"},"taint:k:NoSchedule":{"value":"","group":"g"}}}"#];
    Target { seeds, words: "\\\" \\\\ [[]] kopsReplaced previous taint:", quick: 1000 }.fuzz_text(|text| {
        let marks = NodeMarks::parse(Some(text));
        assert_eq!(NodeMarks::parse(marks.to_annotation().as_deref()), marks);
        let value: Value = serde_json::from_str(text).map_err(|_| "not JSON")?;
        assert_eq!(JsonSize::of(value.to_string().as_bytes()).containers, containers(&value));
        Ok(marks.to_annotation().is_some().to_string())
    });
}

#[test]
fn conditions() {
    let seeds = &["no match\n  name: a\n  UUID: b\nFix: look\nAlso ZoneUnknown: no zone\nFix: add one"];
    Target { seeds, words: "Also — Fix: NodeIpMismatch", quick: 300 }.fuzz_text(|text| {
        let foreign =
            Condition { synced: false, reason: "InstanceNotFound".to_owned(), message: text.to_owned() };
        for finding in foreign.findings().iter() {
            assert_printable(&finding.to_string());
        }
        let own = Condition::of(&[Finding::new(Code::InstanceNotFound, text, text).with(text, text)], "");
        assert_eq!(
            (own.codes(), own.findings().len()),
            (vec![Code::InstanceNotFound], 1),
            "text forges a Finding"
        );
        Ok(format!("{:?}", foreign.codes()))
    });
}
