//! Who may log in, and what they may see.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

/// The controller's role on either major version. Each version ignores the other's agent privilege.
const CONTROLLER_ROLE: &[&str] = &["VM.Audit", "Sys.Audit", "VM.GuestAgent.Audit", "VM.Monitor"];

/// The role that the Go CSI driver documents.
const CSI_ROLE: &[&str] =
    &["VM.Audit", "VM.Config.Disk", "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"];

/// What replicated volumes need besides.
const REPLICATION_ROLE: &[&str] = &[
    "VM.Allocate",
    "VM.Clone",
    "VM.Config.CPU",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Options",
    "VM.Migrate",
    "VM.PowerMgmt",
    "VM.Replicate",
];

/// What copies need besides, without root.
const COPY_ROLE: &[&str] = &["VM.Allocate", "VM.Clone", "VM.Config.Options", "VM.Migrate", "VM.Snapshot"];

/// An API token.
#[derive(Clone, Debug)]
pub struct Token {
    /// Its secret.
    pub secret: String,
    /// What it may do, after privilege separation.
    pub acl: Acl,
    /// An expired token is refused as a wrong one is.
    pub expired: bool,
}

impl Token {
    /// A valid token.
    pub fn new(secret: &str, acl: Acl) -> Self {
        Self { secret: secret.into(), acl, expired: false }
    }
}

/// A user who logs in with a password.
#[derive(Clone, Debug)]
pub struct User {
    /// The password.
    pub password: String,
    /// What the user may do.
    pub acl: Acl,
    /// When true, a login succeeds but gives a ticket that every call refuses.
    pub second_factor: bool,
}

impl User {
    /// A user with no second factor.
    pub fn new(password: &str, acl: Acl) -> Self {
        Self { password: password.into(), acl, second_factor: false }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Ticket {
    pub username: String,
    pub csrf_token: String,
    pub issued: Instant,
    pub awaits_second_factor: bool,
}

/// The ACL entries of one user or token. The deepest entry above a path decides, as in Proxmox.
#[derive(Clone, Debug, Default)]
pub struct Acl {
    /// Entries by path, such as `/`, `/vms/100` or `/pool/k8s`.
    pub grants: BTreeMap<String, Grant>,
}

/// One ACL entry.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The privileges of its role.
    pub privileges: BTreeSet<String>,
    /// Whether it also holds below its path.
    pub propagate: bool,
}

impl Acl {
    /// No entries, as a new token with privilege separation has: it logs in and sees empty lists.
    pub fn none() -> Self {
        Self::default()
    }

    /// `VM.Audit`, `Sys.Audit` and the guest agent's privilege, on `/`.
    pub fn controller() -> Self {
        Self::none().grant("/", CONTROLLER_ROLE)
    }

    /// The CSI driver's role on `/`, which has no `Sys.Audit`.
    pub fn csi() -> Self {
        Self::none().grant("/", CSI_ROLE)
    }

    /// The CSI driver's role on `/`, with what replicated volumes need.
    pub fn csi_with_replication() -> Self {
        Self::none().grant("/", &[CSI_ROLE, REPLICATION_ROLE].concat())
    }

    /// The CSI driver's role on `/`, with what snapshots, clones and moves need.
    pub fn csi_with_copies() -> Self {
        Self::none().grant("/", &[CSI_ROLE, COPY_ROLE].concat())
    }

    /// Every privilege that the simulator asks for, on `/`.
    pub fn administrator() -> Self {
        Self::none().grant(
            "/",
            &[
                CONTROLLER_ROLE,
                CSI_ROLE,
                REPLICATION_ROLE,
                COPY_ROLE,
                &["Pool.Audit", "Datastore.AllocateTemplate", "VM.Config.CDROM"],
            ]
            .concat(),
        )
    }

    /// Takes a privilege out of every entry.
    #[must_use]
    pub fn without(mut self, privilege: &str) -> Self {
        for grant in self.grants.values_mut() {
            grant.privileges.remove(privilege);
        }
        self
    }

    /// `VM.Audit` on `/` and nothing else.
    pub fn vm_audit_only() -> Self {
        Self::none().grant("/", &["VM.Audit"])
    }

    /// The controller's role on these VMs alone, so without `Sys.Audit` on `/`.
    pub fn only_vms(vmids: impl IntoIterator<Item = u32>) -> Self {
        vmids.into_iter().fold(Self::none(), |acl, vmid| acl.grant(&format!("/vms/{vmid}"), CONTROLLER_ROLE))
    }

    /// Sets a propagating entry on `path`. With no privileges it acts as the role `NoAccess`.
    #[must_use]
    pub fn grant(mut self, path: &str, privileges: &[&str]) -> Self {
        let privileges = privileges.iter().map(|&privilege| privilege.into()).collect();
        self.grants.insert(path.into(), Grant { privileges, propagate: true });
        self
    }

    /// The entry that decides on `path`.
    fn deciding(&self, path: &str) -> Option<&Grant> {
        let parents = path.rmatch_indices('/').map(|(slash, _)| &path[..slash.max(1)]);
        let mut inherited =
            parents.filter_map(|parent| self.grants.get(parent)).filter(|grant| grant.propagate);
        self.grants.get(path).or_else(|| inherited.next())
    }

    /// Each privilege on `path` with its propagate flag. A VM also has those of its `pool`.
    pub(super) fn privileges(&self, path: &str, pool: Option<&str>) -> impl Iterator<Item = (&str, bool)> {
        let own = self.deciding(path);
        let is_denied = own.is_some_and(|grant| grant.privileges.is_empty());
        let pooled = pool.filter(|_| !is_denied).and_then(|pool| self.deciding(&format!("/pool/{pool}")));
        let pooled = pooled.map(|grant| (grant, false));
        pooled.into_iter().chain(own.map(|grant| (grant, grant.propagate))).flat_map(|(grant, propagate)| {
            grant.privileges.iter().map(move |privilege| (privilege.as_str(), propagate))
        })
    }

    pub(super) fn allows(&self, path: &str, pool: Option<&str>, privilege: &str) -> bool {
        self.privileges(path, pool).any(|(held, _)| held == privilege)
    }
}
