//! `/firewalls`, which can only be listed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::error::Error;
use super::list::{self, Row};
use super::{Call, rfc3339};
use crate::hetzner::{Firewall, Project};

pub(super) fn list(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let labels = BTreeMap::new();
    let rows = project.firewalls.iter().map(|(&id, firewall)| Row {
        id,
        name: &firewall.name,
        labels: &labels,
        created: Timestamp::UNIX_EPOCH,
        resource: firewall,
    });
    list::page(call, "firewalls", rows, render)
}

fn render(id: u64, firewall: &Firewall) -> Value {
    let rule = |(ports, source): &(String, String)| json!({"direction": "in", "protocol": "tcp", "port": ports, "source_ips": [source], "destination_ips": [], "description": null});
    let server = |id: &u64| json!({"type": "server", "server": {"id": id}});
    json!({
        "id": id,
        "name": firewall.name,
        "labels": {},
        "created": rfc3339(Timestamp::UNIX_EPOCH),
        "rules": Value::from_iter(firewall.tcp_rules.iter().map(rule)),
        "applied_to": Value::from_iter(firewall.servers.iter().map(server)),
    })
}
