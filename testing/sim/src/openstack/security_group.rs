//! Neutron's security groups and their rules.

use jiff::Timestamp;

use super::subnet::is_ipv6;
use super::{PROJECT_ID, Region};
use crate::ids;

pub(super) const DEFAULT_GROUP: &str = "default";

/// A security group. Its ID is its key in [`Region::security_groups`].
#[derive(Clone, Debug)]
pub struct SecurityGroup {
    /// Its name, which need not be unique.
    pub name: String,
    /// The project that owns it.
    pub project_id: String,
    /// Its description.
    pub description: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// `revision_number`.
    pub revision: u64,
    /// When it was made.
    pub created: Timestamp,
}

impl SecurityGroup {
    /// A group of the default project.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            project_id: PROJECT_ID.into(),
            description: String::new(),
            tags: Vec::new(),
            revision: 1,
            created: Timestamp::now(),
        }
    }

    /// Sets its description.
    pub fn description(self, description: &str) -> Self {
        Self { description: description.into(), ..self }
    }
}

/// A rule. Its ID is its key in [`Region::rules`], and its project is its group's.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Its group.
    pub group_id: String,
    /// `ingress` or `egress`.
    pub direction: String,
    /// `IPv4` or `IPv6`.
    pub ethertype: String,
    /// A name in lower case, or a number; none for all.
    pub protocol: Option<String>,
    /// The first port; none for all.
    pub port_min: Option<u16>,
    /// The last port; none for all.
    pub port_max: Option<u16>,
    /// The other side's addresses.
    pub remote_ip_prefix: Option<String>,
    /// The other side's group.
    pub remote_group_id: Option<String>,
    /// Its description, which is null on the rules that a group starts with.
    pub description: Option<String>,
    /// When it was made.
    pub created: Timestamp,
}

impl Rule {
    /// Lets a CIDR reach one port.
    pub fn ingress(group_id: &str, protocol: &str, port: u16, cidr: &str) -> Self {
        Self {
            protocol: Some(protocol.into()),
            port_min: Some(port),
            port_max: Some(port),
            remote_ip_prefix: Some(cidr.into()),
            description: Some(String::new()),
            ..Self::open(group_id, "ingress", if is_ipv6(cidr) { "IPv6" } else { "IPv4" })
        }
    }

    /// Lets everything of one family pass in one direction.
    pub fn open(group_id: &str, direction: &str, ethertype: &str) -> Self {
        Self {
            group_id: group_id.into(),
            direction: direction.into(),
            ethertype: ethertype.into(),
            protocol: None,
            port_min: None,
            port_max: None,
            remote_ip_prefix: None,
            remote_group_id: None,
            description: None,
            created: Timestamp::now(),
        }
    }
}

pub(super) fn default_group_id(project_id: &str) -> String {
    ids::uuid_of(&project_id)
}

impl Region {
    /// Adds a group with Neutron's two egress rules, and returns its new ID.
    pub fn add_security_group(&mut self, group: SecurityGroup) -> String {
        let id = ids::uuid();
        self.insert_group(&id, group);
        id
    }

    /// Adds a rule and returns its new ID.
    pub fn add_rule(&mut self, rule: Rule) -> String {
        let id = ids::uuid();
        self.rules.insert(id.clone(), rule);
        id
    }

    /// The rules of a group, with their IDs.
    pub fn rules_of(&self, group_id: &str) -> impl Iterator<Item = (&String, &Rule)> {
        self.rules.iter().filter(move |(_, rule)| rule.group_id == group_id)
    }

    /// Neutron makes a project's default group when it is first needed.
    pub(super) fn ensure_default_group(&mut self, project_id: &str) {
        let id = default_group_id(project_id);
        if self.security_groups.contains_key(&id) {
            return;
        }
        let group = SecurityGroup::new(DEFAULT_GROUP).description("Default security group");
        self.insert_group(&id, SecurityGroup { project_id: project_id.into(), ..group });
        for ethertype in ["IPv4", "IPv6"] {
            self.add_rule(Rule {
                remote_group_id: Some(id.clone()),
                ..Rule::open(&id, "ingress", ethertype)
            });
        }
    }

    fn insert_group(&mut self, id: &str, group: SecurityGroup) {
        self.security_groups.insert(id.into(), group);
        for ethertype in ["IPv4", "IPv6"] {
            self.add_rule(Rule::open(id, "egress", ethertype));
        }
    }
}
