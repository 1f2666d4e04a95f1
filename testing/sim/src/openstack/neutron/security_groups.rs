//! `/security-groups`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::call::{OWNER, check_quota};
use super::list::{self, Resource, find};
use super::{Call, Error, standard_attributes};
use crate::http::Reply;
use crate::ids;
use crate::json::Object;
use crate::openstack::input::{Attribute, Input, Kind, optional};
use crate::openstack::security_group::DEFAULT_GROUP;
use crate::openstack::{Region, Rule, SecurityGroup};

const CHANGEABLE: &[Attribute] =
    &[optional("name", Kind::Text), optional("description", Kind::Text), optional("stateful", Kind::Flag)];

impl Resource for SecurityGroup {
    const NAME: &str = "SecurityGroup";
    const MEMBER: &str = "security_group";
    const COLLECTION: &str = "security_groups";
    const FILTERS: &[&str] = &["name", "stateful", "shared"];
    const IGNORES_LOST_MARKER: bool = true;

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        &region.security_groups
    }

    fn is_visible(&self, _: &Region, call: &Call) -> bool {
        call.caller.may_read(&self.project_id)
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        // Inside its group, a rule also shows the key of its row in the database.
        let rule = |(id, rule): (&String, &Rule)| {
            let mut body = rule.render(id, region);
            body["standard_attr_id"] =
                u32::from_str_radix(&ids::digest(id, 7), 16).unwrap_or_default().into();
            body
        };
        let mut body = standard_attributes(id, &self.project_id, self.created);
        body.merge(json!({
            "name": self.name,
            "description": self.description,
            "stateful": true,
            "shared": false,
            "tags": self.tags,
            "revision_number": self.revision,
        }));
        body["security_group_rules"] = region.rules_of(id).map(rule).collect();
        body
    }
}

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body("security_group", &[CHANGEABLE, OWNER])?;
    let mut group = SecurityGroup { project_id: call.owner(&body)?, ..SecurityGroup::new("") };
    apply(&mut group, &body)?;
    let used = region.security_groups.values().filter(|other| other.project_id == group.project_id).count();
    check_quota("security_group", region.neutron.security_group_quota, used)?;
    let id = region.add_security_group(group);
    list::one::<SecurityGroup>(201, region, call, &id)
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let (id, body) = (call.path.get("id"), call.body("security_group", &[CHANGEABLE])?);
    let mut group = find::<SecurityGroup>(region, call, id)?.clone();
    call.check_revision(region, group.revision)?;
    if group.name == DEFAULT_GROUP && body.get("name").is_some() {
        return Err(Error::new(
            409,
            "SecurityGroupCannotUpdateDefault",
            "Updating default security group not allowed.",
        ));
    }
    apply(&mut group, &body)?;
    group.revision += 1;
    region.security_groups.insert(id.into(), group);
    list::one::<SecurityGroup>(200, region, call, id)
}

pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    let group = find::<SecurityGroup>(region, call, id)?;
    if region.ports.all().values().any(|port| port.security_groups.iter().any(|own| own == id)) {
        return Err(Error::new(409, "SecurityGroupInUse", format!("Security Group {id} in use.")));
    }
    if group.name == DEFAULT_GROUP && !call.caller.is_admin {
        let message = "Insufficient rights for removing default security group.";
        return Err(Error::new(409, "SecurityGroupCannotRemoveDefault", message));
    }
    call.check_revision(region, group.revision)?;
    region.security_groups.remove(id);
    region.rules.retain(|_, rule| rule.group_id != id && rule.remote_group_id.as_deref() != Some(id));
    Ok(Reply::empty(204))
}

fn apply(group: &mut SecurityGroup, body: &Value) -> Result<(), Error> {
    if body.text("name").eq_ignore_ascii_case(DEFAULT_GROUP) {
        return Err(Error::new(
            409,
            "SecurityGroupDefaultAlreadyExists",
            "Default security group already exists.",
        ));
    }
    body.assign("name", &mut group.name);
    body.assign("description", &mut group.description);
    Ok(())
}
