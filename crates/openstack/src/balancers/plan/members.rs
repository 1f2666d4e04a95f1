//! The members of one pool.

use std::collections::HashMap;
use std::sync::Arc;

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::Family;

use super::placement::member_subnet;
use super::shape::Frontend;
use super::targets::MemberTarget;
use super::{OctaviaContext, OctaviaPlan};
use crate::api::fields::MemberFields;
use crate::api::member::Member;
use crate::api::octavia::{Balancer, MAX_BODY_BYTES, Version};
use crate::balancers::operation::{MemberBatch, MemberChange, OctaviaOperation};
use crate::balancers::snapshot::PoolTree;

pub(super) fn plan(
    cx: &OctaviaContext<'_, '_>,
    balancer: &Balancer,
    backend: &PoolTree,
    frontend: &Frontend,
    targets: &[MemberTarget<'_>],
    plan: &mut OctaviaPlan<'_>,
) {
    let pool = &backend.pool.id;
    let mut surplus: HashMap<_, _> =
        backend.members().map(|member| ((member.address, member.protocol_port), member)).collect();
    let served =
        targets.iter().filter(|target| frontend.member_families.contains(&Family::of(target.address)));
    let (mut changes, mut doubtful) = (Vec::new(), Vec::new());
    let (mut kept, mut added) = (Vec::new(), Vec::new());
    for (&MemberTarget { node, address }, port) in
        served.filter_map(|target| Some((target, frontend.node_port?)))
    {
        let (name, at) = (&node.name, std::net::SocketAddr::new(address, port));
        let Some(member) = surplus.remove(&(address, port)) else {
            let fields = MemberFields {
                name: Some(name.clone()),
                address: Some(address),
                protocol_port: Some(port),
                subnet_id: member_subnet(cx, balancer, address).map(str::to_owned),
                monitor_port: frontend.monitor_port.map(Some),
                ..MemberFields::default()
            };
            let change = CloudChange::add(
                format!("pool/{pool}/member/{at}"),
                format!("add Node {name} ({at}) to {frontend}"),
            )
            .for_node(name);
            // A member that was refused before is sent on its own, as it would fail the whole batch.
            if cx.request.refused_nodes.contains(name) {
                doubtful.push((change, MemberChange::Add(fields)));
            } else {
                added.push(fields.clone());
                changes.push((change, MemberChange::Add(fields)));
            }
            continue;
        };
        kept.push(member);
        if member.monitor_port != frontend.monitor_port {
            let checked = frontend.monitor_port.unwrap_or(port);
            let change = CloudChange::update(
                format!("member/{}", member.id),
                format!("check Node {name} ({at}) of {frontend} on port {checked}"),
            );
            let fields =
                MemberFields { monitor_port: Some(frontend.monitor_port), ..MemberFields::default() };
            changes.push((change.for_node(name), MemberChange::Update { id: member.id.to_string(), fields }));
        }
    }
    for member in
        backend.members().filter(|member| surplus.contains_key(&(member.address, member.protocol_port)))
    {
        let at = std::net::SocketAddr::new(member.address, member.protocol_port);
        let change = CloudChange::remove(
            format!("member/{}", member.id),
            format!("remove member {:?} ({at}) from {frontend}", member.name),
        );
        changes.push((
            change.destructive().for_node(&member.name),
            MemberChange::Remove { id: member.id.to_string() },
        ));
    }

    // The batch stands for the first `count` changes.
    let (mut batch, mut count) = (None, changes.len());
    if count > 1 && !cx.config.needs_serial_calls {
        let staying = kept.len();
        let mut members: Vec<_> =
            kept.into_iter().map(|member| restated(member, frontend)).chain(added).collect();
        let is_additive = cx.has(Version::LIMITED_BODIES) && how_many_fit(&members) < members.len();
        if is_additive {
            members.drain(..staying);
            count = how_many_fit(&members);
            members.truncate(count);
            members.shrink_to_fit();
            changes.sort_by_key(|(_, change)| !matches!(change, MemberChange::Add(_)));
        }
        batch = Some(Arc::new(MemberBatch { pool: pool.clone(), members, is_additive }));
    }
    for (at, (described, change)) in changes.into_iter().chain(doubtful).enumerate() {
        let batch = batch.clone().filter(|_| at < count);
        plan.push(
            described,
            OctaviaOperation::Member { pool: pool.clone(), change: Box::new(change), batch },
        );
    }
}

/// How many of the first members go into one request.
fn how_many_fit(members: &[MemberFields]) -> usize {
    let mut bytes = r#"{"members":[]}"#.len();
    let fits = |member: &&MemberFields| {
        bytes += serde_json::to_vec(member).map_or(0, |json| json.len()) + ",".len();
        bytes <= MAX_BODY_BYTES
    };
    members.iter().take_while(fits).count()
}

/// Repeats an existing member's fields. A batch resets those that it leaves out, which would undo a manual drain.
fn restated(member: &Member, frontend: &Frontend) -> MemberFields {
    MemberFields {
        name: Some(member.name.clone()),
        address: Some(member.address),
        protocol_port: Some(member.protocol_port),
        subnet_id: member.subnet_id.clone(),
        monitor_port: frontend.monitor_port.map(Some),
        monitor_address: member.monitor_address.clone(),
        weight: member.weight,
        backup: member.backup,
        admin_state_up: member.admin_state_up,
    }
}
