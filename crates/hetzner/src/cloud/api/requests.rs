//! Every write to the API, as a value.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use kubemoor_support::http::Method;
use kubemoor_support::request_fields;
use serde::{Deserialize, Serialize};

pub(crate) type HcloudLabels = BTreeMap<String, String>;

/// A body that holds user data, and is therefore never printed.
#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct NewServer(pub serde_json::Value);

impl std::fmt::Debug for NewServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NewServer").finish_non_exhaustive()
    }
}

/// The numbers are IDs. It serialises as the request's body.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum HcloudRequest {
    CreateBalancer(Box<NewBalancer>),
    UpdateBalancer {
        #[serde(skip)]
        id: u64,
        #[serde(flatten)]
        fields: NameAndLabels,
    },
    DeleteBalancer(#[serde(skip)] u64),
    BalancerAction {
        #[serde(skip)]
        id: u64,
        #[serde(flatten)]
        action: BalancerAction,
    },
    CreateCertificate(NewCertificate),
    RenameCertificate {
        #[serde(skip)]
        id: u64,
        name: String,
    },
    RetryCertificate {
        #[serde(skip)]
        id: u64,
    },
    DeleteCertificate(#[serde(skip)] u64),
    SwitchPower {
        #[serde(skip)]
        server: u64,
        #[serde(skip)]
        is_on: bool,
    },
    CreateServer(NewServer),
    DeleteServer(#[serde(skip)] u64),
    CreateVolume {
        name: String,
        size: u64,
        location: String,
        labels: HcloudLabels,
    },
    DeleteVolume(#[serde(skip)] u64),
    AttachVolume {
        #[serde(skip)]
        id: u64,
        server: u64,
    },
    DetachVolume {
        #[serde(skip)]
        id: u64,
    },
    ResizeVolume {
        #[serde(skip)]
        id: u64,
        size: u64,
    },
    SetRoute {
        #[serde(skip)]
        network: u64,
        #[serde(skip)]
        is_wanted: bool,
        destination: IpNet,
        gateway: IpAddr,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum BalancerAction {
    AddListener(Box<Listener>),
    UpdateListener(Box<Listener>),
    DeleteListener { listen_port: u16 },
    AddTarget(Target),
    RemoveTarget(Target),
    ChangeType { load_balancer_type: String },
    ChangeAlgorithm(Algorithm),
    ChangeDnsPtr { ip: IpAddr, dns_ptr: String },
    AttachToNetwork(Attachment),
    DetachFromNetwork { network: u64 },
    EnablePublicInterface {},
    DisablePublicInterface {},
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Algorithm {
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(crate) enum Target {
    Server {
        server: ServerRef,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        use_private_ip: bool,
    },
    Ip {
        ip: IpRef,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ServerRef {
    pub id: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct IpRef {
    pub ip: IpAddr,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename = "managed")]
pub(crate) struct NewCertificate {
    pub name: String,
    pub domain_names: Vec<String>,
    pub labels: HcloudLabels,
}

request_fields! {
    pub(crate) struct NewBalancer {
        name: String,
        load_balancer_type: String,
        location: String,
        network_zone: String,
        algorithm: Algorithm,
        labels: HcloudLabels,
        public_interface: bool,
        network: u64,
        #[serde(rename = "services")]
        listeners: Vec<Listener>,
        targets: Vec<Target>,
    }

    pub(crate) struct NameAndLabels {
        name: String,
        labels: HcloudLabels,
    }

    pub(crate) struct Attachment {
        network: u64,
        ip: IpAddr,
        ip_range: Ipv4Net,
    }

    /// What Hetzner calls a service. It is read in the same form, so that the two can be compared. Times are in seconds.
    #[derive(Deserialize)]
    pub(crate) struct Listener {
        listen_port: u16,
        destination_port: u16,
        protocol: String,
        proxyprotocol: bool,
        http: HttpSettings,
        health_check: HealthCheck,
    }

    #[derive(Deserialize)]
    pub(crate) struct HttpSettings {
        cookie_name: String,
        cookie_lifetime: u64,
        timeout_idle: u64,
        sticky_sessions: bool,
        certificates: Vec<u64>,
        redirect_http: bool,
    }

    #[derive(Deserialize)]
    pub(crate) struct HealthCheck {
        protocol: String,
        port: u16,
        interval: u64,
        timeout: u64,
        retries: u64,
        http: HttpCheck,
    }

    #[derive(Deserialize)]
    pub(crate) struct HttpCheck {
        domain: String,
        path: String,
        status_codes: Vec<String>,
        tls: bool,
    }
}

impl Listener {
    pub fn speaks(&self, protocol: &str) -> bool {
        self.protocol.as_deref() == Some(protocol)
    }

    pub fn checked_port(&self) -> Option<u16> {
        self.health_check.as_ref()?.port
    }

    pub fn http_check(&self) -> Option<&HttpCheck> {
        self.health_check.as_ref()?.http.as_ref()
    }
}

impl BalancerAction {
    fn command(&self) -> &'static str {
        match self {
            Self::AddListener(_) => "add_service",
            Self::UpdateListener(_) => "update_service",
            Self::DeleteListener { .. } => "delete_service",
            Self::AddTarget(_) => "add_target",
            Self::RemoveTarget(_) => "remove_target",
            Self::ChangeType { .. } => "change_type",
            Self::ChangeAlgorithm(_) => "change_algorithm",
            Self::ChangeDnsPtr { .. } => "change_dns_ptr",
            Self::AttachToNetwork(_) => "attach_to_network",
            Self::DetachFromNetwork { .. } => "detach_from_network",
            Self::EnablePublicInterface {} => "enable_public_interface",
            Self::DisablePublicInterface {} => "disable_public_interface",
        }
    }
}

impl HcloudRequest {
    /// The name of the operation for metrics, the method and the path.
    pub(super) fn route(&self) -> (&'static str, Method, String) {
        let action = |collection: &str, id, command| {
            (command, Method::POST, format!("{collection}/{id}/actions/{command}"))
        };
        match self {
            Self::CreateBalancer(_) => ("create_load_balancer", Method::POST, "load_balancers".to_owned()),
            Self::UpdateBalancer { id, .. } => {
                ("update_load_balancer", Method::PUT, format!("load_balancers/{id}"))
            }
            Self::DeleteBalancer(id) => {
                ("delete_load_balancer", Method::DELETE, format!("load_balancers/{id}"))
            }
            Self::BalancerAction { id, action: own } => action("load_balancers", id, own.command()),
            Self::CreateCertificate(_) => ("create_certificate", Method::POST, "certificates".to_owned()),
            Self::RenameCertificate { id, .. } => {
                ("update_certificate", Method::PUT, format!("certificates/{id}"))
            }
            Self::RetryCertificate { id } => action("certificates", id, "retry"),
            Self::DeleteCertificate(id) => {
                ("delete_certificate", Method::DELETE, format!("certificates/{id}"))
            }
            Self::SwitchPower { server, is_on } => {
                action("servers", server, if *is_on { "poweron" } else { "poweroff" })
            }
            Self::CreateServer(_) => ("create_server", Method::POST, "servers".to_owned()),
            Self::DeleteServer(id) => ("delete_server", Method::DELETE, format!("servers/{id}")),
            Self::CreateVolume { .. } => ("create_volume", Method::POST, "volumes".to_owned()),
            Self::DeleteVolume(id) => ("delete_volume", Method::DELETE, format!("volumes/{id}")),
            Self::AttachVolume { id, .. } => action("volumes", id, "attach"),
            Self::DetachVolume { id } => action("volumes", id, "detach"),
            Self::ResizeVolume { id, .. } => action("volumes", id, "resize"),
            Self::SetRoute { network, is_wanted, .. } => {
                action("networks", network, if *is_wanted { "add_route" } else { "delete_route" })
            }
        }
    }
}
