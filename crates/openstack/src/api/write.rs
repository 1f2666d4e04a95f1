//! Writes to Octavia and Neutron, and what their refusals mean.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kubemoor_core::cloud::{Reason, WriteError};
use kubemoor_support::http::{Answer, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::fields::{Fields, MemberFields};
use super::{CatalogCall, CatalogService, Fault, OpenStackApi, error, object_in};

/// How often an edit is tried while others keep changing the object.
const EDIT_TRIES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    Balancer,
    Listener,
    Pool,
    Monitor,
    FloatingIp,
    SecurityGroup,
    Rule,
    Port,
    Router,
}

/// One call that changes something.
pub struct OpenStackWrite<'a> {
    method: Method,
    service: CatalogService,
    operation: &'static str,
    path: Vec<&'a str>,
    query: &'a [(&'a str, &'a str)],
    body: Option<Value>,
    revision: Option<u64>,
}

struct Names {
    service: CatalogService,
    path: &'static [&'static str],
    /// The JSON key that wraps the object's fields.
    key: &'static str,
    /// For metrics: reading, creating, updating and deleting.
    operations: [&'static str; 4],
}

macro_rules! names {
    ($service:ident, $path:expr, $key:literal) => {
        Names {
            service: CatalogService::$service,
            path: &$path,
            key: $key,
            operations: [
                concat!("get_", $key),
                concat!("create_", $key),
                concat!("update_", $key),
                concat!("delete_", $key),
            ],
        }
    };
}

impl ResourceKind {
    fn names(self) -> Names {
        match self {
            Self::Balancer => names!(LoadBalancer, ["lbaas", "loadbalancers"], "loadbalancer"),
            Self::Listener => names!(LoadBalancer, ["lbaas", "listeners"], "listener"),
            Self::Pool => names!(LoadBalancer, ["lbaas", "pools"], "pool"),
            Self::Monitor => names!(LoadBalancer, ["lbaas", "healthmonitors"], "healthmonitor"),
            Self::FloatingIp => names!(Network, ["floatingips"], "floatingip"),
            Self::SecurityGroup => names!(Network, ["security-groups"], "security_group"),
            Self::Rule => names!(Network, ["security-group-rules"], "security_group_rule"),
            Self::Port => names!(Network, ["ports"], "port"),
            Self::Router => names!(Network, ["routers"], "router"),
        }
    }

    /// Whether a write to it locks its balancer.
    pub fn is_octavias(self) -> bool {
        self.names().service == CatalogService::LoadBalancer
    }
}

impl<'a> OpenStackWrite<'a> {
    fn new(
        method: Method,
        operation: &'static str,
        kind: ResourceKind,
        rest: &[&'a str],
        body: Option<Value>,
    ) -> Self {
        let Names { service, path, .. } = kind.names();
        Self { method, service, operation, path: [path, rest].concat(), query: &[], body, revision: None }
    }

    fn create(fields: &Fields) -> Self {
        let Names { operations: [_, operation, ..], .. } = fields.kind().names();
        Self::new(Method::POST, operation, fields.kind(), &[], Some(json!(fields)))
    }

    pub fn update(id: &'a str, fields: &Fields) -> Self {
        Self::put(fields.kind(), id, json!(fields))
    }

    fn put(kind: ResourceKind, id: &'a str, body: Value) -> Self {
        let Names { operations: [.., operation, _], .. } = kind.names();
        Self::new(Method::PUT, operation, kind, &[id], Some(body))
    }

    pub fn delete(kind: ResourceKind, id: &'a str) -> Self {
        let Names { operations: [.., operation], .. } = kind.names();
        Self::new(Method::DELETE, operation, kind, &[id], None)
    }

    pub fn delete_with_children(balancer: &'a str) -> Self {
        Self { query: &[("cascade", "true")], ..Self::delete(ResourceKind::Balancer, balancer) }
    }

    pub fn create_member(pool: &'a str, fields: &MemberFields) -> Self {
        Self::new(
            Method::POST,
            "create_member",
            ResourceKind::Pool,
            &[pool, "members"],
            Some(json!({"member": fields})),
        )
    }

    pub fn update_member(pool: &'a str, id: &'a str, fields: &MemberFields) -> Self {
        Self::new(
            Method::PUT,
            "update_member",
            ResourceKind::Pool,
            &[pool, "members", id],
            Some(json!({"member": fields})),
        )
    }

    pub fn delete_member(pool: &'a str, id: &'a str) -> Self {
        Self::new(Method::DELETE, "delete_member", ResourceKind::Pool, &[pool, "members", id], None)
    }

    /// Members that are left out are deleted.
    pub fn replace_members(pool: &'a str, all: &[MemberFields]) -> Self {
        Self::new(
            Method::PUT,
            "update_members",
            ResourceKind::Pool,
            &[pool, "members"],
            Some(json!({"members": all})),
        )
    }

    /// Members that are left out stay as they are.
    pub fn add_members(pool: &'a str, new: &[MemberFields]) -> Self {
        Self { query: &[("additive_only", "true")], ..Self::replace_members(pool, new) }
    }

    /// `action` is `add_extraroutes` or `remove_extraroutes`.
    pub fn change_route(router: &'a str, action: &'static str, route: &Value) -> Self {
        Self::new(
            Method::PUT,
            action,
            ResourceKind::Router,
            &[router, action],
            Some(json!({"router": {"routes": [route]}})),
        )
    }

    /// Makes Neutron refuse the write if the object has changed since it was read.
    #[must_use]
    pub fn at_revision(self, revision: Option<u64>) -> Self {
        Self { revision, ..self }
    }
}

impl OpenStackApi {
    pub async fn write(&self, write: OpenStackWrite<'_>) -> Result<(), WriteError> {
        self.answer_to(write).await.map(drop)
    }

    /// Returns the new object's ID, if the answer shows it.
    pub async fn create(&self, fields: &Fields) -> Result<Option<String>, WriteError> {
        let answer = self.answer_to(OpenStackWrite::create(fields)).await?;
        let object = object_in::<Value>(&answer, fields.kind().names().key).ok();
        Ok(object.and_then(|object| object["id"].as_str().map(str::to_owned)))
    }

    async fn answer_to(&self, write: OpenStackWrite<'_>) -> Result<Answer, WriteError> {
        let complete = |mut request: RequestBuilder| {
            if let Some(revision) = write.revision {
                request = request.header("If-Match", format!("revision_number={revision}"));
            }
            write.body.iter().fold(request, RequestBuilder::json)
        };
        let call = CatalogCall::new(write.service, write.operation, &write.path).query(write.query);
        let answer = self.send(write.method.clone(), call, complete).await?;
        if answer.status.is_success() { Ok(answer) } else { Err(write_error(&answer)) }
    }

    /// Replaces a list in one of Neutron's objects, without undoing what others write meanwhile.
    pub async fn edit_list(
        &self,
        kind: ResourceKind,
        id: &str,
        field: &str,
        edit: impl Fn(&mut Vec<Value>),
    ) -> Result<(), WriteError> {
        let turn = BuildHasherDefault::<DefaultHasher>::new().hash_one(id) as usize % self.edit_turns.len();
        let _turn = self.edit_turns[turn].lock().await;
        let Names { service, path, key, operations: [reading, ..] } = kind.names();
        let (path, mut tries) = ([path, &[id]].concat(), 0);
        loop {
            let answer = self.get(CatalogCall::new(service, reading, &path)).await?;
            if !answer.status.is_success() {
                return Err(write_error(&answer));
            }
            let object: Value = object_in(&answer, key)?;
            // If Neutron did not show the list, writing it would wipe the entries that it has.
            let before = object[field].as_array().ok_or_else(|| {
                let cause = format!("Neutron shows no {field} on {key} {id}");
                WriteError::Refused(Reason::because(cause, "ask the cloud's operators for that extension"))
            })?;
            let mut after = before.clone();
            edit(&mut after);
            if after == *before {
                return Ok(());
            }
            let write = OpenStackWrite::put(kind, id, json!({key: {field: after}}));
            tries += 1;
            match self.write(write.at_revision(object["revision_number"].as_u64())).await {
                Err(WriteError::Stale(_)) if tries < EDIT_TRIES => {}
                outcome => return outcome,
            }
        }
    }
}

fn write_error(answer: &Answer) -> WriteError {
    let error = error(answer);
    match Fault::of(answer).map(|fault| verdict(answer.status.as_u16(), &fault)) {
        Some(WriteVerdict::Stale) => WriteError::Stale(error.detail),
        Some(WriteVerdict::Refused(fix)) => WriteError::Refused(Reason::because(error.detail, fix)),
        // A 413 comes from a layer in front of the service, so it is not in the service's error format.
        _ if answer.status == StatusCode::PAYLOAD_TOO_LARGE => WriteError::Refused(Reason::because(
            error.detail,
            "ask the cloud's operators to raise max_request_body_size",
        )),
        Some(WriteVerdict::Failed) | None => WriteError::Failed(error),
    }
}

#[derive(Debug, PartialEq, Eq)]
enum WriteVerdict {
    Stale,
    Refused(&'static str),
    Failed,
}

fn verdict(status: u16, Fault { message, kind }: &Fault) -> WriteVerdict {
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word) || kind == word);
    let is_locked = says(&["immutable", "Invalid state", "SecurityGroupInUse"]);
    let is_duplicate = says(&["is already using", "already has a", "SecurityGroupRuleExists"]);
    // When Neutron refuses a balancer's port, amphora passes the 409 on, and OVN makes it a 500.
    let is_port_refused =
        says(&["reports error"]) && says(&["Quota exceeded", "already allocated", "No more IP addresses"]);
    let status = if status == 500 && is_port_refused { 409 } else { status };
    WriteVerdict::Refused(match status {
        409 if is_locked || is_duplicate => return WriteVerdict::Stale,
        400 | 403 | 409 if says(&["RoutesExhausted", "router_route"]) => {
            "ask the cloud's operators to allow more routes on a router, or let the CNI tunnel"
        }
        400 if says(&["AllowedAddressPairExhausted"]) => "remove an allowed address pair from the port",
        400 | 403 | 409 | 413 if says(&["Quota", "quota"]) => "raise the project's quota, or free some of it",
        403 if says(&["create_floatingip:floating_ip_address"]) => {
            "set spec.loadBalancerIP to a floating IP that the project already has, or remove it"
        }
        403 if says(&["update_port:allowed_address_pairs"]) => {
            "only a member of the project that owns the network may set address pairs: use a network of this project's, or let the CNI tunnel"
        }
        403 => {
            "give the user the roles member and load-balancer_member, or ask the cloud's operators about its policy"
        }
        404 if says(&["ExternalGatewayForFloatingIPNotFound"]) => {
            "give the balancer's subnet a router to that network, name another floating-network-id, or make the Service internal"
        }
        404 if says(&["NetworkNotFound", "SubnetNotFound"]) => {
            "correct the ID in the annotation, the class or cloud.conf"
        }
        404 | 412 => return WriteVerdict::Stale,
        400 | 409 => {
            "change the annotation or the key of [LoadBalancer] that asks for what it refuses; Kubemoor tries again"
        }
        501 => "remove the setting that the answer names, or use a provider that has it",
        _ => return WriteVerdict::Failed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_or_a_duplicate_is_told_from_a_refusal_with_the_same_status() {
        let of = |status, kind: &str, message: &str| {
            verdict(status, &Fault { message: message.to_owned(), kind: kind.to_owned() })
        };
        assert_eq!(of(409, "", "Pool 1 is immutable and cannot be updated."), WriteVerdict::Stale);
        assert_eq!(of(409, "", "Another member on this pool is already using ip"), WriteVerdict::Stale);
        assert_eq!(of(412, "RevisionNumberConstraintFailed", "Constrained to 1"), WriteVerdict::Stale);
        assert_eq!(of(503, "", "Service Unavailable"), WriteVerdict::Failed);
        assert_eq!(
            of(500, "", "Provider 'ovn' reports error: An unknown driver error occurred."),
            WriteVerdict::Failed
        );
        for (status, kind, message, word) in [
            (500, "", "Provider 'ovn' reports error: Quota exceeded for resources: ['port'].", "quota"),
            (500, "", "Provider 'ovn' reports error: IP address 192.0.2.9 already allocated", "annotation"),
            (403, "", "(rule:update_port and rule:update_port:allowed_address_pairs) is disallowed", "owns"),
            (409, "OverQuota", "Quota exceeded for resources: ['floatingip'].", "quota"),
            (409, "OverQuota", "Quota exceeded for resources: ['router_route'].", "more routes"),
            (409, "", "IP address 192.0.2.9 already allocated in subnet 1", "annotation"),
            (403, "", "Quota has been met for resources: Member", "quota"),
            (403, "", "Policy does not allow this request to be performed.", "roles"),
            (404, "ExternalGatewayForFloatingIPNotFound", "not reachable", "router"),
        ] {
            assert!(
                matches!(of(status, kind, message), WriteVerdict::Refused(fix) if fix.contains(word)),
                "{message}"
            );
        }
    }
}
