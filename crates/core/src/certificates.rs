//! Decides which requests for a kubelet's serving certificate to approve.
//!
//! The signer checks no name or address, its CA often vouches for the API server too, and a certificate cannot be
//! revoked. A kubelet writes its own Node's name and addresses, so only the cloud's word counts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;

use crate::cloud::{AccountId, Instance};
use crate::cluster::Node;
use crate::index::Clue;
use crate::nodes::{self, Identified};
use crate::{Address, Code, Finding, Fix, World, abridged, shell_word};

pub const SIGNER: &str = "kubernetes.io/kubelet-serving";
const NODES_GROUP: &str = "system:nodes";
const NODE_PREFIX: &str = "system:node:";
const REQUIRED_USAGES: [&str; 2] = ["digital signature", "server auth"];
const OPTIONAL_USAGE: &str = "key encipherment";

/// A CertificateSigningRequest for [`SIGNER`] that nobody has decided on.
#[derive(Clone, Debug)]
pub struct SigningRequest {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    /// The API server fills in these two, from the caller's credentials.
    pub username: String,
    pub groups: Vec<String>,
    pub usages: Vec<String>,
    /// The error says why it cannot be judged.
    pub content: Result<RequestContent, String>,
}

/// What the certificate would say.
#[derive(Clone, Debug, Default)]
pub struct RequestContent {
    pub common_names: Vec<String>,
    pub organizations: Vec<String>,
    pub dns_names: Vec<String>,
    pub ips: Vec<IpAddr>,
}

/// Where clients reach the API server.
#[derive(Clone, Debug, Default)]
pub struct ApiServerAddresses {
    /// Those of the Service `default/kubernetes`, which no Node may have.
    pub service: Vec<IpAddr>,
    /// The names and IPs of the servers themselves, which only a control-plane Node may have.
    pub hosts: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// With the message for the request's condition.
    Approve(String),
    /// The account must be listed first.
    Wait(AccountId),
    Withhold(Finding),
}

impl SigningRequest {
    pub fn node_name(&self) -> Option<&str> {
        self.username.strip_prefix(NODE_PREFIX)
    }
}

/// The latest request of each caller. A kubelet has thrown away the keys of its earlier ones.
pub fn latest<'a>(requests: impl IntoIterator<Item = &'a SigningRequest>) -> Vec<&'a SigningRequest> {
    let mut sorted: Vec<_> = requests.into_iter().collect();
    sorted.sort_by_key(|request| request.created);
    let by_caller: BTreeMap<_, _> = sorted.into_iter().map(|request| (&request.username, request)).collect();
    by_caller.into_values().collect()
}

/// `seen_at` is when this process first saw the request. Only a listing that was asked for since then counts.
pub fn judge(
    world: &World,
    api_server: &ApiServerAddresses,
    request: &SigningRequest,
    seen_at: Timestamp,
) -> Decision {
    let withheld = |cause: String, fix: Fix| {
        let message = format!("certificate request {} of {} is left pending", request.name, request.username);
        Decision::Withhold(Finding::new(Code::CertificateWithheld, message, fix).with("cause", cause))
    };
    let kubectl = |verb: &str| format!("kubectl certificate {verb} {}", shell_word(&request.name));
    let suspect =
        |cause| withheld(cause, Fix::command("find out who made it; to refuse it, run: ", kubectl("deny")));
    let unconfirmed = |cause| {
        let lead = "make the kubelet's host name and addresses agree with the cloud; or check them yourself and run: ";
        withheld(cause, Fix::command(lead, kubectl("approve")))
    };
    let (node, content) = match well_formed(world, request) {
        Ok(checked) => checked,
        Err(cause) => return suspect(cause),
    };
    if let Some(cause) = impersonation(api_server, node, content) {
        return suspect(cause);
    }
    let Some(found) = nodes::held_instance(world, node) else {
        return unconfirmed(format!("Node {} is not the initialised Node of a listed instance", node.name));
    };
    if let Some(failure) = found.account.failure_finding() {
        return withheld(failure.message, failure.fix);
    }
    if found.account.inventory.as_ref().is_none_or(|inventory| inventory.asked_at < seen_at) {
        return Decision::Wait(found.account.profile.id.clone());
    }
    if let Some(cause) =
        unknown_to_cloud(&found, content).or_else(|| shared(world, node, found.instance, content))
    {
        return unconfirmed(cause);
    }
    Decision::Approve(format!("The cloud confirms that {} has {}", found.title, abridged(content.all())))
}

impl RequestContent {
    fn all(&self) -> impl Iterator<Item = String> {
        self.dns_names.iter().cloned().chain(self.ips.iter().map(IpAddr::to_string))
    }
}

/// Repeats the signer's checks, and ties the request to the Node that made it.
fn well_formed<'a>(
    world: &'a World,
    request: &'a SigningRequest,
) -> Result<(&'a Node, &'a RequestContent), String> {
    let is_node = request.groups.iter().any(|group| group == NODES_GROUP);
    let name = request.node_name().filter(|_| is_node).ok_or("it was not made with a Node's credentials")?;
    let content = request.content.as_ref()?;
    let usages = || request.usages.iter().map(String::as_str).filter(|usage| *usage != OPTIONAL_USAGE);
    if content.common_names != [request.username.as_str()] || content.organizations != [NODES_GROUP] {
        Err(format!("its subject is not CN={}, O={NODES_GROUP}", request.username))
    } else if usages().count() != REQUIRED_USAGES.len()
        || !REQUIRED_USAGES.iter().all(|one| usages().any(|usage| usage == *one))
    {
        Err(format!("it asks for the usages {}", abridged(&request.usages)))
    } else if content.all().next().is_none() {
        Err("it has no name or address".to_owned())
    } else {
        let node = world.cluster.node(name).filter(|node| !node.deleting);
        Ok((node.ok_or_else(|| format!("there is no Node {name}"))?, content))
    }
}

/// Finds what no Node may be called, whatever the cloud says.
fn impersonation(api_server: &ApiServerAddresses, node: &Node, content: &RequestContent) -> Option<String> {
    let is_reserved = |name: &&String| {
        let labels: Vec<_> = name.split('.').collect();
        let is = |at: usize, word: &str| labels.get(at).is_some_and(|label| label.eq_ignore_ascii_case(word));
        let is_api_server = is(0, "kubernetes") && (labels.len() == 1 || is(1, "default"));
        is_api_server || is(0, "localhost") || is(2, "svc") || name.contains('*')
    };
    if let Some(name) = content.dns_names.iter().find(is_reserved) {
        return Some(format!("{name} is a name of the API server or of a Service, or a wildcard"));
    }
    let is_host = |name: &String| api_server.hosts.iter().any(|host| host.eq_ignore_ascii_case(name));
    let service_ip = content.ips.iter().find(|ip| api_server.service.contains(ip)).map(IpAddr::to_string);
    let taken = service_ip.or_else(|| content.all().find(is_host).filter(|_| !node.is_control_plane()))?;
    Some(format!("the API server is reached at {taken}"))
}

fn unknown_to_cloud(found: &Identified<'_>, content: &RequestContent) -> Option<String> {
    let instance = found.instance;
    let own_names = || instance.addresses.iter().map(|address| &address.value).chain([&instance.name]);
    let has_ip =
        |ip: &IpAddr| instance.ips.contains(ip) || instance.addresses.iter().any(|own| own.ip() == Some(*ip));
    let names =
        content.dns_names.iter().filter(|name| !own_names().any(|own| own.eq_ignore_ascii_case(name)));
    let ips = content.ips.iter().filter(|ip| !has_ip(ip)).map(IpAddr::to_string);
    let unknown: Vec<_> = names.cloned().chain(ips).collect();
    let gap = instance.addresses_unknown.as_ref().map(|why| format!(" ({})", why.cause)).unwrap_or_default();
    (!unknown.is_empty())
        .then(|| format!("the cloud does not say that {} has {}{gap}", found.title, abridged(unknown)))
}

/// A guest agent reports whatever its guest likes, so an address counts only if nothing else has it.
fn shared(world: &World, node: &Node, instance: &Instance, content: &RequestContent) -> Option<String> {
    for (account, inventory) in world.accounts.iter().filter_map(|one| Some((one, one.inventory.as_ref()?))) {
        for ip in &content.ips {
            if let Some(other) = inventory.find(&Clue::Ip(*ip)).find(|other| !std::ptr::eq(*other, instance))
            {
                return Some(format!("{} {} ({}) has {ip} too", account.profile.noun, other.id, other.name));
            }
        }
    }
    let is_name = |text: &str| content.dns_names.iter().any(|name| name.eq_ignore_ascii_case(text));
    let is_asked = |address: &&Address| {
        address.ip().map_or_else(|| is_name(&address.value), |ip| content.ips.contains(&ip))
    };
    world.cluster.nodes().filter(|other| other.name != node.name).find_map(|other| {
        let address = other.addresses.iter().find(is_asked).map(|address| &address.value);
        let taken = address.or(is_name(&other.name).then_some(&other.name))?;
        Some(format!("Node {} has {taken} too", other.name))
    })
}
