//! The label, annotation, taint and condition names that Kubemoor reads or writes on any cloud.

/// The taint that a kubelet with `--cloud-provider=external` registers with.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The taint of a Node whose instance is switched off.
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// The annotation in which a kubelet publishes its `--node-ip`.
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

/// The condition that carries a Node's Findings.
pub const CONDITION: &str = "CloudSynced";
/// The annotation that records what Kubemoor set on a Node.
pub const MANAGED: &str = "kubemoor.dev/managed";
/// The annotation that records the account in which a Node's instance was found.
pub const ACCOUNT: &str = "kubemoor.dev/account";
/// The annotation that overrides `--topology-labels` for one Node.
pub const TOPOLOGY_MODE: &str = "kubemoor.dev/topology-labels";

/// One of the three facts that Kubernetes expects a cloud to put on every Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topology {
    Region,
    Zone,
    InstanceType,
}

impl Topology {
    pub const ALL: [Self; 3] = [Self::Region, Self::Zone, Self::InstanceType];

    /// The stable key, then the beta key. They change together, because the Go library copies the
    /// beta value over the stable one.
    pub const fn keys(self) -> [&'static str; 2] {
        match self {
            Self::Region => ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
            Self::Zone => ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
            Self::InstanceType => ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"],
        }
    }

    pub const fn noun(self) -> &'static str {
        match self {
            Self::Region => "region",
            Self::Zone => "zone",
            Self::InstanceType => "instance type",
        }
    }
}
