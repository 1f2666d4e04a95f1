//! What a handler is given: the caller and the parameters.

use serde_json::{Map, Value};

use super::auth::Caller;
use super::error::Error;
use crate::http::{PathParams, Query, Request};
use crate::proxmox::drive::UNKNOWN_PROPERTY;
use crate::proxmox::{Cluster, Host};

pub(super) struct Call {
    pub caller: Caller,
    /// Which of the online hosts answers.
    pub position: usize,
    pub path: PathParams,
    /// From the query, or from a form or JSON body.
    pub params: Query,
    /// What was uploaded.
    pub file: Vec<u8>,
}

impl Call {
    pub fn new(caller: Caller, position: usize, path: PathParams, request: &Request) -> Result<Self, Error> {
        if let Some(boundary) = request
            .header("content-type")
            .and_then(|kind| kind.strip_prefix("multipart/form-data; boundary="))
        {
            let (params, file) = super::isos::parse_form(boundary, &request.body)
                .ok_or_else(|| Error::plain(501, "wrong form".to_owned()))?;
            return Ok(Self { caller, position, path, params, file });
        }
        let is_json = request.header("content-type").is_some_and(|kind| kind.starts_with("application/json"));
        let body = if is_json && !request.body.is_empty() {
            json_params(&request.body)?
        } else {
            Query::parse(&request.body)
        };
        let params = body.pairs().chain(request.query.pairs()).map(|(key, value)| (key.into(), value.into()));
        Ok(Self { caller, position, path, params: params.collect(), file: Vec::new() })
    }

    /// Refuses any parameter that is not `known`, unless it repeats a part of the path.
    pub fn accept(&self, known: &[&str]) -> Result<(), Error> {
        let repeats_path = |key, value: &str| !value.is_empty() && self.path.get(key) == value;
        self.params
            .pairs()
            .find(|(key, value)| !known.contains(key) && !repeats_path(key, value))
            .map_or(Ok(()), |(key, _)| Err(Error::parameter(key, UNKNOWN_PROPERTY)))
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>, Error> {
        let refusal = |text| Error::parameter(name, format!("type check ('integer') failed - got '{text}'"));
        self.params.get(name).map(|text| text.parse().map_err(|_| refusal(text))).transpose()
    }

    pub fn required(&self, name: &str) -> Result<&str, Error> {
        self.params
            .get(name)
            .ok_or_else(|| Error::parameter(name, "property is missing and it is not optional"))
    }

    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        match self.params.get(name) {
            None | Some("0") => Ok(false),
            Some("1") => Ok(true),
            Some(other) => {
                Err(Error::parameter(name, format!("type check ('boolean') failed - got '{other}'")))
            }
        }
    }

    pub fn choice(&self, name: &str, choices: &[&str]) -> Result<Option<&str>, Error> {
        match self.params.get(name) {
            Some(value) if !choices.contains(&value) => Err(Error::parameter(
                name,
                format!("value '{value}' does not have a value in the enumeration '{}'", choices.join(", ")),
            )),
            value => Ok(value),
        }
    }

    /// The host in the path, which the call is passed on to.
    pub fn relay<'c>(&self, cluster: &'c Cluster) -> Result<&'c Host, Error> {
        let name = self.path.get("node");
        let host = cluster.hosts.get(name).ok_or_else(|| {
        Error::died(&format!(
            "hostname lookup '{name}' failed - failed to get address info for: {name}: Name or service not known"
        ))
    })?;
        if !host.is_online() {
            return Err(Error::host_unreachable());
        }
        if !host.has_cluster_file_system {
            return Err(Error::no_cluster_file_system());
        }
        Ok(host)
    }

    /// Whether the caller has `privilege` on `path`; on a VM, also through its pool.
    pub fn may(&self, cluster: &Cluster, path: &str, privilege: &str) -> bool {
        let vm = path.strip_prefix("/vms/").and_then(|vmid| cluster.listed_vms().get(&vmid.parse().ok()?));
        self.caller.acl(cluster).allows(path, vm.and_then(|vm| vm.pool.as_deref()), privilege)
    }

    /// Demands any one of `privileges`.
    pub fn require(&self, cluster: &Cluster, path: &str, privileges: &[&str]) -> Result<(), Error> {
        let is_allowed = privileges.iter().any(|privilege| self.may(cluster, path, privilege));
        if is_allowed { Ok(()) } else { Err(Error::forbidden(path, &privileges.join("|"))) }
    }

    /// Demands `Sys.Audit` on `/`.
    pub fn require_sys_audit(&self, cluster: &Cluster) -> Result<(), Error> {
        self.require(cluster, "/", &["Sys.Audit"])
    }
}

pub(super) fn parse_vmid(text: &str) -> Result<u32, Error> {
    match text.parse::<i64>().map(u32::try_from) {
        Ok(Ok(vmid @ 100..=999_999_999)) => Ok(vmid),
        Ok(_) => Err(Error::parameter("vmid", "invalid format - value does not look like a valid VM ID\n")),
        Err(_) => Err(Error::parameter("vmid", format!("type check ('integer') failed - got '{text}'"))),
    }
}

fn json_params(body: &[u8]) -> Result<Query, Error> {
    let members: Map<String, Value> = serde_json::from_slice(body)
        .map_err(|error| Error::plain(500, format!("malformed JSON string: {error}")))?;
    let as_text = |value| match value {
        Value::String(text) => text,
        Value::Bool(flag) => u8::from(flag).to_string(),
        other => other.to_string(),
    };
    Ok(members.into_iter().map(|(key, value)| (key, as_text(value))).collect())
}
