//! What a user has asked of the API server, from its audit log.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::{ControlPlane, User};
use crate::ScratchDir;

const LOG: &str = "audit.log";
const POLICY: &str = "audit-policy.json";

/// One request to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The verb, as RBAC names it: `get`, `list`, `watch`, `create`, `patch` and so on.
    pub verb: String,
    /// The resource, such as `nodes` or `nodes/status`, or else the path, such as `/version`.
    pub resource: String,
    /// The object's name, if the request has one.
    pub name: Option<String>,
    /// The HTTP status. It is recorded a moment after the answer is sent.
    pub code: Option<u16>,
}

impl Request {
    /// Whether the request asks for a change, granted or not.
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection")
    }
}

/// A user's requests, in their order of arrival.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests(Vec<Request>);

impl Requests {
    /// How many have this verb and resource.
    pub fn count(&self, verb: &str, resource: &str) -> usize {
        self.iter().filter(|request| request.verb == verb && request.resource == resource).count()
    }

    /// Those that ask for a change.
    pub fn writes(&self) -> Self {
        self.filter(|request| request.is_write())
    }

    /// Those that RBAC refused.
    pub fn forbidden(&self) -> Self {
        self.filter(|request| request.code == Some(403))
    }

    /// Those for any other resource, for instance to leave out the renewals of `leases`.
    pub fn except(&self, resource: &str) -> Self {
        self.filter(|request| request.resource != resource)
    }

    /// Those that arrived after `earlier` was taken. Both must have been filtered alike.
    pub fn since(&self, earlier: &Self) -> Self {
        Self(self.iter().skip(earlier.len()).cloned().collect())
    }

    fn filter(&self, keep: impl Fn(&&Request) -> bool) -> Self {
        Self(self.iter().filter(keep).cloned().collect())
    }
}

impl Deref for Requests {
    type Target = [Request];

    fn deref(&self) -> &[Request] {
        &self.0
    }
}

impl ControlPlane {
    /// Every request that `user` has made. A request is listed before it is answered.
    pub fn requests(&self, user: &User) -> Result<Requests> {
        self.requests_of(&user.username())
    }

    /// Like [`requests`](Self::requests), for any `system:serviceaccount:<namespace>:<name>`.
    pub fn requests_of(&self, username: &str) -> Result<Requests> {
        let servers = &self.backend().servers;
        ensure!(servers.options.audit, "start the control plane with `audit()` to record requests");
        let mut file = File::open(servers.dir.path().join(LOG)).context("opening the audit log")?;
        let mut log = Vec::new();
        file.seek(SeekFrom::Start(self.audit_start))?;
        file.read_to_end(&mut log)?;
        parse(&log, username)
    }
}

pub(super) fn length(dir: &ScratchDir) -> u64 {
    dir.path().join(LOG).metadata().map_or(0, |metadata| metadata.len())
}

/// Writes the policy, and returns the API server's flags.
pub(super) fn configure(dir: &ScratchDir) -> Result<Vec<String>> {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    });
    dir.write(POLICY, policy.to_string())?;
    Ok(vec![
        format!("--audit-policy-file={POLICY}"),
        format!("--audit-log-path={LOG}"),
        "--audit-log-mode=blocking".to_owned(),
        // In megabytes. A rotation would lose requests from the count.
        "--audit-log-maxsize=100000".to_owned(),
    ])
}

/// One stage of one request.
#[derive(Deserialize)]
struct Event {
    #[serde(rename = "auditID")]
    id: String,
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: Caller,
    #[serde(rename = "objectRef")]
    object: Option<Object>,
    #[serde(rename = "responseStatus")]
    response: Option<Response>,
}

#[derive(Deserialize)]
struct Caller {
    username: String,
}

#[derive(Deserialize)]
struct Object {
    resource: String,
    subresource: Option<String>,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Response {
    code: Option<u16>,
}

impl From<Event> for Request {
    fn from(event: Event) -> Self {
        let (resource, name) = match event.object {
            Some(Object { resource, subresource: Some(part), name }) => (format!("{resource}/{part}"), name),
            Some(Object { resource, subresource: None, name }) => (resource, name),
            None => (event.uri.split('?').next().unwrap_or_default().to_owned(), None),
        };
        Self { verb: event.verb, resource, name, code: event.response.and_then(|response| response.code) }
    }
}

fn parse(log: &[u8], username: &str) -> Result<Requests> {
    let mut requests = Vec::new();
    let mut positions = HashMap::new();
    // The server may be in the middle of the last line.
    for line in log.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        let event: Event = serde_json::from_slice(line).context("decoding the audit log")?;
        // The end of a request whose start is not here belongs to an earlier test.
        let is_known = event.stage == "RequestReceived" || positions.contains_key(&event.id);
        if event.user.username != username || !is_known {
            continue;
        }
        let position = *positions.entry(event.id.clone()).or_insert(requests.len());
        match requests.get_mut(position) {
            Some(earlier_stage) => *earlier_stage = event.into(),
            None => requests.push(event.into()),
        }
    }
    Ok(Requests(requests))
}
