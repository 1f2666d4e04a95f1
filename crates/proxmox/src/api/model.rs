//! The fields that are read. Numbers and booleans may come as strings, and most keys may be absent.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kubemoor_core::Uuid;
use kubemoor_core::cloud::Power;
use kubemoor_core::servers::ServerMark;
use kubemoor_support::lenient::{or_default, scalar};
use serde::Deserialize;

/// An entry of `/cluster/resources`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Resource {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default, deserialize_with = "scalar")]
    pub vmid: Option<u32>,
    #[serde(default, rename = "node", deserialize_with = "or_default")]
    pub host: String,
    #[serde(default, deserialize_with = "or_default")]
    pub status: String,
    #[serde(default, deserialize_with = "scalar")]
    pub name: Option<String>,
    #[serde(default, deserialize_with = "scalar")]
    pub template: Option<u8>,
    #[serde(default, deserialize_with = "scalar")]
    pub maxcpu: Option<f64>,
    #[serde(default, deserialize_with = "scalar")]
    pub maxmem: Option<u64>,
    #[serde(default, deserialize_with = "scalar")]
    pub uptime: Option<u64>,
    #[serde(default, deserialize_with = "scalar")]
    pub tags: Option<String>,
    /// Left out unless the caller has `Pool.Audit`.
    #[serde(default, deserialize_with = "scalar")]
    pub pool: Option<String>,
    #[serde(default, deserialize_with = "scalar")]
    pub hastate: Option<String>,
    /// This field and those below are for storages. A storage has one entry for each host that it is enabled on.
    #[serde(default, deserialize_with = "scalar")]
    pub storage: Option<String>,
    #[serde(default, deserialize_with = "scalar")]
    pub plugintype: Option<String>,
    #[serde(default, deserialize_with = "scalar")]
    pub shared: Option<u8>,
    #[serde(default, deserialize_with = "scalar")]
    pub content: Option<String>,
}

impl Resource {
    /// The guest's tags. The API separates them with `;`, but older configs may use commas or spaces.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().flat_map(|tags| tags.split([';', ',', ' '])).filter(|tag| !tag.is_empty())
    }

    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "running" | "paused" => Power::Running,
            "stopped" => Power::Stopped,
            "unknown" => Power::Unknown,
            _ => Power::Indefinite,
        }
    }

    /// Whether HA has fenced the VM's host, and has yet to find it another. The state `fence` means not yet done.
    pub fn is_fenced(&self) -> bool {
        self.hastate.as_deref() == Some("recovery")
    }

    /// Containers and templates share the ID space, but are never Nodes.
    pub fn is_vm(&self) -> bool {
        self.kind == "qemu" && self.template != Some(1)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VmConfig {
    #[serde(deserialize_with = "scalar")]
    pub name: Option<String>,
    #[serde(deserialize_with = "scalar")]
    pub template: Option<u8>,
    #[serde(deserialize_with = "scalar")]
    pub lock: Option<String>,
    #[serde(rename = "description", deserialize_with = "mark")]
    pub mark: Option<Box<ServerMark>>,
    #[serde(deserialize_with = "or_default")]
    smbios1: String,
    #[serde(deserialize_with = "scalar")]
    cores: Option<u16>,
    #[serde(deserialize_with = "scalar")]
    sockets: Option<u16>,
    #[serde(deserialize_with = "scalar")]
    vcpus: Option<u32>,
    #[serde(deserialize_with = "scalar")]
    memory: Option<String>,
}

fn mark<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Box<ServerMark>>, D::Error> {
    let description: Option<String> = scalar(deserializer)?;
    Ok(description.as_deref().and_then(crate::servers::mark_in).map(Box::new))
}

impl VmConfig {
    pub fn uuid(&self) -> Option<Uuid> {
        smbios_uuid(&self.smbios1)
    }

    pub fn sku(&self) -> Option<String> {
        let sku = property(&self.smbios1, "sku")?;
        match property(&self.smbios1, "base64") {
            Some("1") => String::from_utf8(STANDARD.decode(sku).ok()?).ok(),
            _ => Some(sku.to_owned()),
        }
    }

    pub fn cpus(&self) -> u32 {
        self.vcpus.unwrap_or(u32::from(self.cores.unwrap_or(1)) * u32::from(self.sockets.unwrap_or(1)))
    }

    pub fn memory_bytes(&self) -> u64 {
        let memory = self.memory.as_deref().map(|memory| property(memory, "current").unwrap_or(memory));
        u64::from(memory.and_then(|mebibytes| mebibytes.parse::<u32>().ok()).unwrap_or(512)) << 20
    }
}

pub(crate) fn smbios_uuid(smbios1: &str) -> Option<Uuid> {
    Uuid::parse(property(smbios1, "uuid")?)
}

/// A value from a comma-separated `key=value` list. It may itself end in `=`.
fn property<'a>(list: &'a str, key: &str) -> Option<&'a str> {
    list.split(',')
        .filter_map(|pair| pair.split_once('='))
        .find(|(name, _)| *name == key)
        .map(|(_, value)| value)
}

#[derive(Deserialize)]
pub(super) struct AgentReply {
    pub result: AgentResult,
}

/// Proxmox passes an agent's refusal on with status 200.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum AgentResult {
    Interfaces(Vec<Interface>),
    Refusal { error: AgentError },
}

#[derive(Deserialize)]
pub(super) struct AgentError {
    pub desc: String,
}

/// A network interface, as the guest agent reports it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Interface {
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(rename = "ip-addresses", deserialize_with = "or_default")]
    addresses: Vec<InterfaceAddress>,
}

#[derive(Clone, Debug, Deserialize)]
struct InterfaceAddress {
    #[serde(default, rename = "ip-address", deserialize_with = "scalar")]
    ip: Option<IpAddr>,
}

impl Interface {
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(|address| address.ip)
    }
}

#[derive(Deserialize)]
pub(super) struct StatusEntry {
    #[serde(default, deserialize_with = "scalar")]
    pub quorate: Option<u8>,
}

#[derive(Clone, Debug)]
pub struct HaGroup {
    pub name: String,
    pub hosts: Vec<String>,
}

/// An HA group of PVE 8, or an HA rule of PVE 9.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct HaEntry {
    group: Option<String>,
    rule: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    /// From PVE 9.2 on, a `negative` rule's hosts are those to avoid.
    affinity: Option<String>,
    #[serde(deserialize_with = "or_default")]
    nodes: String,
    #[serde(deserialize_with = "scalar")]
    disable: Option<u8>,
}

impl HaEntry {
    pub fn into_group(self) -> Option<HaGroup> {
        let places_on_hosts = matches!(self.kind.as_deref(), None | Some("group" | "node-affinity"))
            && self.affinity.as_deref() != Some("negative");
        // The upgrade to PVE 9 renames group X to rule ha-group-X; zones must not change with it.
        let name = self
            .group
            .or(self.rule.map(|rule| rule.strip_prefix("ha-group-").unwrap_or(&rule).to_owned()))?;
        let hosts = self
            .nodes
            .split(',')
            .filter_map(|entry| entry.split(':').next())
            .map(|host| host.trim().to_owned());
        (places_on_hosts && self.disable != Some(1)).then(|| HaGroup { name, hosts: hosts.collect() })
    }
}

#[derive(Deserialize)]
pub(super) struct ProxmoxErrorBody {
    message: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    errors: BTreeMap<String, String>,
}

impl ProxmoxErrorBody {
    pub fn text(&self, status_line: &str) -> String {
        let fields: String =
            self.errors.iter().map(|(field, text)| format!(" {field}: {}", text.trim())).collect();
        format!("{}{fields}", self.message.as_deref().unwrap_or(status_line).trim())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(value: serde_json::Value) -> VmConfig {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn the_sku_is_decoded_only_when_the_config_says_base64() {
        assert_eq!(config(json!({"smbios1": "sku=YzEubGFyZ2U=,base64=1"})).sku().unwrap(), "c1.large");
        assert_eq!(config(json!({"smbios1": "sku=abcd"})).sku().unwrap(), "abcd");
    }

    #[test]
    fn a_rule_that_names_hosts_to_avoid_is_no_group() {
        let hosts = |affinity: Option<&str>| {
            let rule = json!({"rule": "a", "type": "node-affinity", "nodes": "pve-1", "affinity": affinity});
            serde_json::from_value::<HaEntry>(rule).unwrap().into_group().map(|group| group.hosts.join(","))
        };
        let named = Some("pve-1".to_owned());
        assert_eq!([None, Some("positive"), Some("negative")].map(hosts), [named.clone(), named, None]);
    }

    #[test]
    fn sizes_read_in_every_form_and_default_as_proxmox_does() {
        let size =
            |value| (config(serde_json::Value::clone(&value)).cpus(), config(value).memory_bytes() >> 20);
        assert_eq!(size(json!({})), (1, 512));
        assert_eq!(size(json!({"cores": "4", "sockets": 2, "memory": 2048})), (8, 2048));
        assert_eq!(size(json!({"cores": 4, "vcpus": 3, "memory": "current=4096"})), (3, 4096));
    }
}
