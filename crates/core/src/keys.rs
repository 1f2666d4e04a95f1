//! The label, annotation, taint and condition names that Kubemoor reads or writes on any cloud.

/// The taint that a kubelet with `--cloud-provider=external` registers with.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The taint of a Node whose instance is switched off.
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// The taint that lets Kubernetes take the pods and volumes of a Node that is off.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// The taint of a Node whose instance is on a host in maintenance.
pub const MAINTENANCE_TAINT: &str = "kubemoor.dev/host-maintenance";
/// The annotation in which a kubelet publishes its `--node-ip`.
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

/// The labels by which distributions mark the Nodes that run the API server or etcd.
pub const CONTROL_PLANE_ROLES: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];
/// The taint of a Node that the autoscaler is about to delete.
pub const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The label that keeps a Node out of load balancers.
pub const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The condition that says whether a Node's pods lack their route.
pub const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";
/// The finalizer that holds a Service until its load balancer is gone.
pub const BALANCER_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The annotation that stands in for `spec.loadBalancerSourceRanges`.
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// The annotation that remembers a Service's class, which Kubernetes wipes when the type changes.
pub const SERVED_CLASS: &str = "kubemoor.dev/load-balancer-class";
/// The annotation by which a Service chooses among the clouds of the config file.
pub const CLOUD: &str = "kubemoor.dev/cloud";
/// The annotation that records which of those clouds holds a Service's balancer.
pub const SERVED_CLOUD: &str = "kubemoor.dev/served-in";
/// The annotation by which a Service takes an unmarked balancer that serves none of the cluster's Nodes.
pub const ADOPT: &str = "kubemoor.dev/adopt";
/// The annotation that lets a Service take over a balancer whose targets are not Ready Nodes of this cluster. Its value
/// must be the UID of a Ready Node.
pub const TAKE_OVER: &str = "kubemoor.dev/take-over";
/// The annotation that makes Kubemoor apply the settings which it left unapplied when it took over the balancer.
pub const FOLLOW_SPEC: &str = "kubemoor.dev/follow-spec";
/// The annotation by which a Service gets a balancer that cannot enforce its source ranges.
pub const IGNORE_SOURCE_RANGES: &str = "kubemoor.dev/ignore-source-ranges";
/// The condition that holds a Service's record.
pub const SERVICE_RECORD: &str = "kubemoor.dev/Record";
/// The annotation that has a balancer deleted with its Service even though no controller made it.
pub const DELETE_BALANCER: &str = "kubemoor.dev/delete-balancer";
/// The condition that carries the Findings of a Node or a Service.
pub const CONDITION: &str = "CloudSynced";
/// The annotation in which the leader publishes its Findings about the whole cluster.
pub const FINDINGS: &str = "kubemoor.dev/findings";
/// The annotation by which a person has a Node's server replaced.
pub const REPLACE: &str = "kubemoor.dev/replace";
/// The annotation that records what Kubemoor changed on a Node in order to drain it.
pub const DRAINING: &str = "kubemoor.dev/draining";
/// The annotation that holds a NodeGroup's own UID. A restored copy has a new UID, and the old annotation.
pub const GROUP_UID: &str = "kubemoor.dev/uid";
pub const HOST_NAME: &str = "kubernetes.io/hostname";
/// The annotation that records what Kubemoor set on a Node.
pub const MANAGED: &str = "kubemoor.dev/managed";
/// The annotation that records the account in which a Node's instance was found.
pub const ACCOUNT: &str = "kubemoor.dev/account";
/// The annotation in which a few Nodes record which routes are this cluster's.
pub const ROUTES: &str = "kubemoor.dev/routes";
/// The annotation that lets a Node replace a route that blocks its pod CIDR. Its value is that route's next hop.
pub const REPLACE_ROUTE: &str = "kubemoor.dev/replace-route";
/// The annotation that exempts one Node from failover.
pub const FAILOVER: &str = "kubemoor.dev/failover";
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
