use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args};
use ipnet::IpNet;
use kubemoor_cluster::{ConnectOptions, ElectionOptions, RateLimit};
use kubemoor_core::controllers::{Controller, Controllers};
use kubemoor_core::{FailoverMode, Settings, TopologyMode, label};
use kubemoor_support::config::{parse_bool, parse_duration, parse_network, split_list};

use crate::clouds::{CloudKind, Setup};
use crate::logging::Format;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub cloud: CloudArgs,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    pub kubernetes: KubernetesArgs,
    #[command(flatten)]
    pub election: ElectionArgs,
    #[command(flatten)]
    pub serving: ServingArgs,
    #[command(flatten)]
    pub autoscaler: AutoscalerArgs,

    /// The format of the log
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true, help_heading = "Logging")]
    pub logging_format: Format,
    /// From 5 on, every cloud call is logged
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value = "0", help_heading = "Logging")]
    pub verbosity: u32,
}

/// The flags that shape a plan.
#[derive(Args)]
pub struct PlanningArgs {
    /// How often the cloud is listed; stretched only when its rate budget requires
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = period, help_heading = "Cloud")]
    cloud_sync_period: Duration,
    /// Which controllers run: `*`, names, and `-name` to leave one out [cloud-node, cloud-node-lifecycle, service, route]
    #[arg(
        long,
        value_name = "LIST",
        default_value = "*",
        allow_hyphen_values = true,
        help_heading = "Nodes"
    )]
    pub controllers: Controllers,
    /// With taint, a Node's pods and volumes move on once its instance is proved off or gone. With power-off, the
    /// instance of a Node that stays silent is also switched off
    #[arg(long, value_name = "off|taint|power-off", default_value = "taint", help_heading = "Nodes")]
    failover: FailoverMode,
    /// How long a Node must be silent before --failover=power-off acts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period, help_heading = "Nodes")]
    power_off_after: Duration,
    /// Approve a kubelet's serving certificate if the cloud confirms every name and address in it
    #[arg(
        long,
        value_name = "BOOL",
        default_value = "false",
        default_missing_value = "true",
        help_heading = "Nodes"
    )]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    approve_kubelet_certificates: bool,
    /// Make and destroy the servers of NodeGroups that have spec.servers
    #[arg(
        long,
        value_name = "BOOL",
        default_value = "false",
        default_missing_value = "true",
        help_heading = "Nodes"
    )]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    manage_servers: bool,
    /// Whether region, zone and instance type labels follow the instance, or are only filled in
    #[arg(long, value_name = "follow|fill", default_value = "follow", help_heading = "Nodes")]
    topology_labels: TopologyMode,
    /// Give labels, but never taints, to k3s://, rke2:// and talos:// Nodes that match by system UUID
    #[arg(
        long,
        value_name = "BOOL",
        default_value = "false",
        default_missing_value = "true",
        help_heading = "Nodes"
    )]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    label_foreign_nodes: bool,
    /// Give Nodes the labels and role that kOps wrote on their servers
    #[arg(
        long,
        value_name = "BOOL",
        default_value = "true",
        default_missing_value = "true",
        help_heading = "Nodes"
    )]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    kops_labels: bool,
    /// Copy the instance's labels, metadata and tags that begin with one of these to its Node; * for all
    #[arg(long, value_name = "PREFIXES", value_delimiter = ',', action = ArgAction::Append, help_heading = "Nodes")]
    copy_cloud_labels: Vec<String>,
    /// The least time between the two reads that prove an instance gone
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration, help_heading = "Nodes")]
    node_deletion_grace: Duration,
    /// How often to read addresses that cost a call for each instance [default: ten sync periods]
    #[arg(long, value_name = "DURATION", value_parser = period, help_heading = "Nodes")]
    node_status_update_frequency: Option<Duration>,

    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Cloud")]
pub struct CloudArgs {
    /// Which cloud the Nodes are in
    #[arg(long, value_name = "NAME", ignore_case = true, required_unless_present = "config")]
    cloud_provider: Option<CloudKind>,
    /// Proxmox's config.yaml or OpenStack's cloud.conf. Hetzner reads HCLOUD_* variables
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<std::ffi::OsString>,
    /// Kubemoor's own file, which lists any mix of clouds, in place of those two flags
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cloud_provider", "cloud_config"])]
    config: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Load balancers and routes")]
struct NetworkArgs {
    /// Serve the Services of this spec.loadBalancerClass, in place of those that have none
    #[arg(long, value_name = "CLASS")]
    load_balancer_class: Option<String>,
    /// The cluster's name, which is part of the names of OpenStack's load balancers
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    cluster_name: String,
    /// What marks the cluster's objects in the cloud [default: the UID of the Service default/kubernetes]
    #[arg(long, value_name = "ID", value_parser = cluster_id)]
    cluster_id: Option<String>,
    /// Route each Node's pod CIDRs to it, where the cloud's configuration names a network or router
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    configure_cloud_routes: bool,
    /// The ranges that hold the pod CIDRs. No route outside them is ever removed
    #[arg(long, value_name = "CIDRS", default_value = "", hide_default_value = true, value_parser = networks)]
    cluster_cidr: CidrList,
}

/// One value to clap, where a `Vec` would be many.
#[derive(Clone)]
struct CidrList(Vec<IpNet>);

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesArgs {
    /// The kubeconfig to use [default: KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<std::ffi::OsString>,
    /// The API server's address, in place of the one that comes with the credentials
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// Requests a second [default: no limit but on how many are under way]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    kube_api_qps: Option<f64>,
    /// Requests that may go at once under --kube-api-qps
    #[arg(long, value_name = "COUNT", default_value = "30")]
    kube_api_burst: u16,
}

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionArgs {
    /// Act only while holding the Lease. With false, Kubemoor's own pods still take turns if they may take Leases
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "cloud-controller-manager")]
    leader_elect_resource_name: String,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    leader_elect_resource_namespace: String,
    /// How long others wait for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    leader_elect_renew_deadline: Duration,
    /// The time between two tries to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    leader_elect_retry_period: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Health and metrics")]
pub struct ServingArgs {
    /// The address of the HTTPS port
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,
    /// The HTTPS port for /healthz, /livez, /readyz and /metrics; 0 for none
    #[arg(long, value_name = "PORT", default_value = "10258")]
    pub secure_port: u16,
    /// The paths that need no token that the API server authorises
    #[arg(long, value_name = "LIST", default_value = "/healthz,/readyz,/livez", value_delimiter = ',', action = ArgAction::Append)]
    pub authorization_always_allow_paths: Vec<String>,
    /// The serving certificate [default: a self-signed one, made in memory]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    parse_bool(text).ok_or("expected true or false")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|period| period.as_millis() >= 10).ok_or("expected at least 10ms")
}

fn networks(text: &str) -> Result<CidrList, &'static str> {
    let networks = split_list(text).map(parse_network).collect::<Option<_>>();
    networks.map(CidrList).ok_or("expected CIDRs, such as 10.244.0.0/16,fd00::/56")
}

/// It becomes the value of a label in the cloud.
fn cluster_id(text: &str) -> Result<String, &'static str> {
    let expected = "expected up to 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends";
    let id = text.trim();
    (id.is_empty() || label::is_valid_value(id)).then(|| id.to_owned()).ok_or(expected)
}

/// Templates write an unused flag as `--flag=`.
pub fn path_unless_empty(path: Option<&std::ffi::OsString>) -> Option<PathBuf> {
    path.filter(|path| !path.is_empty()).map(PathBuf::from)
}

impl RunArgs {
    pub fn settings(&self) -> Settings {
        self.planning.settings()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Autoscaler")]
pub struct AutoscalerArgs {
    /// Serve cluster-autoscaler's externalgrpc protocol here. Beyond loopback it needs --autoscaler-tls-dir
    #[arg(long, value_name = "IP:PORT")]
    pub autoscaler_address: Option<std::net::SocketAddr>,
    /// A folder with tls.crt and tls.key, and the ca.crt that has signed the autoscaler's certificate
    #[arg(long, value_name = "DIR", requires = "autoscaler_address")]
    pub autoscaler_tls_dir: Option<PathBuf>,
}

impl PlanningArgs {
    pub fn settings(&self) -> Settings {
        let (period, network) = (self.cloud_sync_period, &self.network);
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let prefixes = self.copy_cloud_labels.iter().map(|prefix| prefix.trim());
        Settings {
            describe_nodes: self.controllers.includes(Controller::Node),
            node_lifecycle: self.controllers.includes(Controller::NodeLifecycle),
            failover: self.failover,
            power_off_after: self.power_off_after,
            own_node: None,
            approve_certificates: self.approve_kubelet_certificates,
            manage_servers: self.manage_servers,
            lease_namespace: Settings::default().lease_namespace,
            topology: self.topology_labels,
            label_foreign_nodes: self.label_foreign_nodes,
            kops_labels: self.kops_labels,
            copied_prefixes: prefixes.filter(|prefix| !prefix.is_empty()).map(str::to_owned).collect(),
            serve_balancers: self.controllers.includes(Controller::Service),
            balancer_class: network.load_balancer_class.as_deref().and_then(given),
            cluster_name: given(&network.cluster_name).unwrap_or_else(|| Settings::default().cluster_name),
            cluster_id: network.cluster_id.as_deref().and_then(given),
            manage_routes: self.controllers.includes(Controller::Route) && network.configure_cloud_routes,
            cluster_cidrs: network.cluster_cidr.0.clone(),
            period,
            address_period: self.node_status_update_frequency.unwrap_or(period * 10),
            deletion_grace: self.node_deletion_grace,
        }
    }
}

impl CloudArgs {
    pub fn setup(&self) -> Option<Setup> {
        Setup::of(self.config.clone(), self.cloud_provider, path_unless_empty(self.cloud_config.as_ref()))
    }
}

impl KubernetesArgs {
    pub fn options(&self) -> ConnectOptions {
        // As in client-go, a rate that is not positive is no limit.
        let interval = self
            .kube_api_qps
            .filter(|qps| *qps > 0.0)
            .map(|qps| Duration::from_secs_f64((1.0 / qps).min(3600.0)));
        ConnectOptions {
            kubeconfig: path_unless_empty(self.kubeconfig.as_ref()),
            context: None,
            server: self.master.clone().filter(|server| !server.is_empty()),
            rate_limit: interval
                .map(|interval| RateLimit { interval, burst: self.kube_api_burst.max(1).into() }),
        }
    }
}

impl ElectionArgs {
    pub fn options(&self, identity: String) -> Result<ElectionOptions> {
        let given = [
            self.leader_elect_retry_period,
            self.leader_elect_renew_deadline,
            self.leader_elect_lease_duration,
        ];
        let is_safe = given.is_sorted_by(|shorter, longer| shorter < longer);
        ensure!(
            is_safe || !self.leader_elect,
            "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, and that shorter than \
             --leader-elect-lease-duration"
        );
        // The Go controllers do not check these times while election is off.
        let [retry_period, renew_deadline, lease_duration] =
            if is_safe { given } else { [2, 10, 15].map(Duration::from_secs) };
        Ok(ElectionOptions {
            namespace: self.leader_elect_resource_namespace.clone(),
            name: self.leader_elect_resource_name.clone(),
            identity,
            lease_duration,
            renew_deadline,
            retry_period,
            is_required: self.leader_elect,
        })
    }
}

impl ServingArgs {
    pub fn certificate_files(&self) -> Option<(&Path, &Path)> {
        self.tls_cert_file.as_deref().zip(self.tls_private_key_file.as_deref())
    }
}
