//! `/security-group-rules`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::call::{OWNER, check_quota};
use super::list::{self, Resource, find};
use super::{Call, Error, standard_attributes};
use crate::http::Reply;
use crate::json::Object;
use crate::openstack::cidr;
use crate::openstack::input::{Attribute, Input, Kind, optional, required};
use crate::openstack::security_group::DEFAULT_GROUP;
use crate::openstack::subnet::is_ipv6;
use crate::openstack::{Region, Rule, SecurityGroup};

const CREATE: &[Attribute] = &[
    required("security_group_id", Kind::Uuid),
    required("direction", Kind::OneOf(&[("ingress", 0), ("egress", 0)])),
    optional("ethertype", Kind::OneOf(&[("IPv4", 0), ("IPv6", 0)])),
    optional("protocol", Kind::Any),
    optional("port_range_min", Kind::Number(0, 65535)),
    optional("port_range_max", Kind::Number(0, 65535)),
    optional("remote_ip_prefix", Kind::IpOrCidr),
    optional("remote_group_id", Kind::Uuid),
    optional("description", Kind::Text),
];

const PROTOCOLS: [(&str, u8); 6] =
    [("icmp", 1), ("tcp", 6), ("udp", 17), ("ipv6-icmp", 58), ("vrrp", 112), ("sctp", 132)];

impl Resource for Rule {
    const NAME: &str = "SecurityGroupRule";
    const MEMBER: &str = "security_group_rule";
    const COLLECTION: &str = "security_group_rules";
    const FILTERS: &[&str] = &[
        "security_group_id",
        "direction",
        "ethertype",
        "protocol",
        "port_range_min",
        "port_range_max",
        "remote_ip_prefix",
        "remote_group_id",
    ];
    const IGNORES_LOST_MARKER: bool = true;

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        &region.rules
    }

    fn is_visible(&self, region: &Region, call: &Call) -> bool {
        region.security_groups.get(&self.group_id).is_some_and(|group| group.is_visible(region, call))
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        let group = region.security_groups.get(&self.group_id);
        let range = self.remote_ip_prefix.as_deref().and_then(cidr::parse_or_address);
        let mut body = standard_attributes(id, group.map_or("", |group| &group.project_id), self.created);
        body.merge(json!({
            "security_group_id": self.group_id,
            "direction": self.direction,
            "ethertype": self.ethertype,
            "protocol": self.protocol,
            "port_range_min": self.port_min,
            "port_range_max": self.port_max,
            "remote_ip_prefix": self.remote_ip_prefix,
            "normalized_cidr": range.map(|range| range.trunc().to_string()),
            "remote_group_id": self.remote_group_id,
            "remote_address_group_id": null,
            "belongs_to_default_sg": group.is_some_and(|group| group.name == DEFAULT_GROUP),
            "description": self.description,
            "revision_number": 0,
        }));
        body
    }
}

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body("security_group_rule", &[CREATE, OWNER])?;
    call.owner(&body)?;
    let group_id = body.text("security_group_id");
    let protocol = match &body["protocol"] {
        Value::Null => None,
        Value::String(name) => Some(name.to_lowercase()),
        other => Some(other.to_string()),
    };
    let rule = Rule {
        protocol,
        port_min: body.read("port_range_min"),
        port_max: body.read("port_range_max"),
        remote_ip_prefix: cidr::parse_or_address(body.text("remote_ip_prefix"))
            .map(|range| range.to_string()),
        remote_group_id: body.read("remote_group_id"),
        description: Some(body.text("description").into()),
        ..Rule::open(group_id, body.text("direction"), body["ethertype"].as_str().unwrap_or("IPv4"))
    };
    check_ports(&rule)?;
    check_remote(region, call, &rule)?;
    let project_id = &find::<SecurityGroup>(region, call, group_id)?.project_id;
    let groups = region.security_groups.iter().filter(|(_, group)| group.project_id == *project_id);
    check_quota(
        "security_group_rule",
        region.neutron.rule_quota,
        groups.flat_map(|(id, _)| region.rules_of(id)).count(),
    )?;
    if let Some((id, _)) = region.rules_of(group_id).find(|(_, other)| effect(other) == effect(&rule)) {
        let message = format!("Security group rule already exists. Rule id is {id}.");
        return Err(Error::new(409, "SecurityGroupRuleExists", message));
    }
    raise_revision(region, group_id);
    let id = region.add_rule(rule);
    list::one::<Rule>(201, region, call, &id)
}

pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    let group_id = find::<Rule>(region, call, id)?.group_id.clone();
    region.rules.remove(id);
    raise_revision(region, &group_id);
    Ok(Reply::empty(204))
}

fn raise_revision(region: &mut Region, group_id: &str) {
    if let Some(group) = region.security_groups.get_mut(group_id) {
        group.revision += 1;
    }
}

/// What makes two rules the same. The description does not, and "everywhere" equals no prefix.
fn effect(rule: &Rule) -> impl PartialEq {
    let prefix = rule.remote_ip_prefix.as_deref().filter(|prefix| !["0.0.0.0/0", "::/0"].contains(prefix));
    let protocol = rule.protocol.as_deref().map(protocol_number);
    (&rule.direction, &rule.ethertype, protocol, rule.port_min, rule.port_max, prefix, &rule.remote_group_id)
}

fn protocol_number(protocol: &str) -> Option<u8> {
    PROTOCOLS
        .iter()
        .find(|(name, _)| *name == protocol)
        .map(|(_, number)| *number)
        .or_else(|| protocol.parse().ok())
}

fn check_ports(rule: &Rule) -> Result<(), Error> {
    let protocol = rule.protocol.as_deref();
    let (kind, message) = match (protocol.map(protocol_number), rule.port_min, rule.port_max) {
        (Some(None), ..) => (
            "SecurityGroupRuleInvalidProtocol",
            format!("Security group rule protocol {} not supported.", protocol.unwrap_or_default()),
        ),
        // For ICMP, the two are a type and a code.
        (_, None, None) | (Some(Some(1 | 58)), ..) => return Ok(()),
        (None, ..) => (
            "SecurityGroupProtocolRequiredWithPorts",
            "Must also specify protocol if port range is given.".into(),
        ),
        (_, Some(0), _) | (_, _, Some(0)) => {
            ("SecurityGroupInvalidPortValue", "Invalid value for port 0".into())
        }
        (_, Some(min), Some(max)) if min <= max => return Ok(()),
        _ => (
            "SecurityGroupInvalidPortRange",
            "For TCP/UDP protocols, port_range_min must be <= port_range_max".into(),
        ),
    };
    Err(Error::new(400, kind, message))
}

fn check_remote(region: &Region, call: &Call, rule: &Rule) -> Result<(), Error> {
    match (&rule.remote_ip_prefix, &rule.remote_group_id) {
        (Some(_), Some(_)) => {
            let message = "Only one of remote_ip_prefix or remote_group_id may be provided.";
            Err(Error::new(400, "SecurityGroupMultipleRemoteEntites", message))
        }
        (Some(cidr), None) if is_ipv6(cidr) != (rule.ethertype == "IPv6") => {
            let message = format!("Conflicting value ethertype {} for CIDR {cidr}", rule.ethertype);
            Err(Error::new(400, "SecurityGroupRuleParameterConflict", message))
        }
        (None, Some(group_id)) => find::<SecurityGroup>(region, call, group_id).map(drop),
        _ => Ok(()),
    }
}
