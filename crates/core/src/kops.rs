//! What kOps means by a role, and what it leaves on a server. Each provider reads its own encoding.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KopsRole {
    Node,
    ControlPlane,
    ApiServer,
    Bastion,
}

impl FromStr for KopsRole {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match &*text.trim().to_ascii_lowercase().replace('-', "") {
            "node" => Ok(Self::Node),
            "master" | "controlplane" => Ok(Self::ControlPlane),
            "apiserver" => Ok(Self::ApiServer),
            "bastion" => Ok(Self::Bastion),
            _ => Err(()),
        }
    }
}

impl KopsRole {
    /// The label that names the role. Its value is empty.
    pub const fn label(self) -> Option<&'static str> {
        match self {
            Self::Node => Some("node-role.kubernetes.io/node"),
            Self::ControlPlane => Some("node-role.kubernetes.io/control-plane"),
            Self::ApiServer => Some("node-role.kubernetes.io/api-server"),
            Self::Bastion => None,
        }
    }
}

/// What kOps wrote on a server when it made it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KopsServer {
    pub cluster: String,
    pub group: String,
    /// Node labels, the role's first.
    pub labels: Vec<(String, String)>,
    /// Node labels whose key can be decoded in two ways. Each entry has both possible keys, and the value.
    pub ambiguous: Vec<([String; 2], String)>,
}

impl KopsServer {
    /// `None` for a server that kOps did not make.
    pub fn new(cluster: Option<&str>, group: Option<&str>, role: Option<&str>) -> Option<Self> {
        let role_label = role.and_then(|role| role.parse::<KopsRole>().ok()?.label());
        (group.is_some() || role.is_some()).then(|| Self {
            cluster: cluster.unwrap_or_default().to_owned(),
            group: group.unwrap_or_default().to_owned(),
            labels: role_label.map(|key| (key.to_owned(), String::new())).into_iter().collect(),
            ambiguous: Vec::new(),
        })
    }
}
