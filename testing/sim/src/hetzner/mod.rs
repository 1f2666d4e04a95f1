//! Hetzner Cloud, and Robot for dedicated servers.

mod action;
mod api;
mod certificate;
mod cidr;
mod listener;
mod load_balancer;
mod load_balancer_type;
mod network;
mod project;
mod rate_limit;
mod robot;
mod server;
mod target;
mod volume;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

pub use action::{Action, ActionError, Actions, Resource};
pub use certificate::{Certificate, Issuance};
pub use listener::{HealthCheck, HttpCheck, HttpOptions, Listener};
pub use load_balancer::{Attachment, LoadBalancer};
pub use load_balancer_type::{Deprecation, LoadBalancerType};
pub use network::{Network, Route, Subnet};
pub use project::{Firewall, PlacementGroup, Project};
pub use rate_limit::RateLimit;
pub use robot::{CallLimit, Robot, RobotServer};
pub use server::{PrivateNet, Server};
pub use target::{Target, TargetKind};
pub use volume::Volume;

use crate::{Endpoint, Options, Sim, ids};

/// The name of the project that every new [`Hetzner`] has.
pub const PROJECT: &str = "demo";
/// A token of [`PROJECT`], of the usual 64 characters.
pub const TOKEN: &str = "simulated0hcloud0token000000000000000000000000000000000000000000";
/// The ID of [`PROJECT`]'s network.
pub const NETWORK_ID: u64 = 4711;
/// The name of [`PROJECT`]'s network, whose range is 198.19.0.0/16.
pub const NETWORK_NAME: &str = "cluster";
/// Robot's web service user.
pub const ROBOT_USER: &str = "#ws+simulated";
/// The password of [`ROBOT_USER`].
pub const ROBOT_PASSWORD: &str = "simulated-robot-password";

/// The whole state of a Hetzner account.
#[derive(Clone, Debug)]
pub struct Hetzner {
    /// Cloud projects by name.
    pub projects: BTreeMap<String, Project>,
    /// The cap on `per_page`; 50 as at Hetzner.
    pub max_per_page: usize,
    /// The types of load balancers by name: `lb11`, `lb21` and `lb31`.
    pub load_balancer_types: BTreeMap<String, LoadBalancerType>,
    /// How many load balancers all projects may have together; 20.
    pub load_balancer_quota: usize,
    /// Whether deleting a load balancer answers with an action, as by default, or with 204.
    pub delete_returns_action: bool,
    /// Locations in which creating a load balancer gives `resource_unavailable`, and a volume `no_space_left_in_location`.
    pub sold_out_locations: BTreeSet<String>,
    /// Whether every write gives `maintenance`.
    pub in_maintenance: bool,
    /// Whether adding a public `ip` target gives `robot_unavailable`. Robot's own endpoint still works.
    pub robot_unavailable: bool,
    /// Dedicated servers and their web service.
    pub robot: Robot,
}

impl Default for Hetzner {
    /// The project [`PROJECT`] with one network, and no servers of either kind.
    fn default() -> Self {
        let mut project = Project::new(TOKEN);
        project.networks.insert(NETWORK_ID, Network::new(NETWORK_NAME, "198.19.0.0/16"));
        Self {
            projects: [(PROJECT.into(), project)].into(),
            max_per_page: 50,
            load_balancer_types: LoadBalancerType::catalogue(),
            load_balancer_quota: 20,
            delete_returns_action: true,
            sold_out_locations: BTreeSet::new(),
            in_maintenance: false,
            robot_unavailable: false,
            robot: Robot::default(),
        }
    }
}

impl Hetzner {
    /// The default with the Cloud servers `node-1`, `node-2`, … at IDs from 1001, spread over three
    /// locations and attached to the network.
    pub fn seeded(instances: u16) -> Self {
        let server = |n: u16| {
            let server = Server::new(&format!("node-{n}"))
                .at(["fsn1", "nbg1", "hel1"][usize::from(n - 1) % 3])
                .ipv4(&ids::public_ip(n))
                .ipv6(&format!("2001:db8:0:{n:x}::/64"))
                .private_ip(NETWORK_ID, &ids::private_ip(n));
            (1000 + u64::from(n), server)
        };
        let mut hetzner = Self::default();
        hetzner.project().servers = (1..=instances).map(server).collect();
        hetzner
    }

    /// The project [`PROJECT`], made anew if it was removed. Actions whose time is up finish first.
    pub fn project(&mut self) -> &mut Project {
        let project = self.projects.entry(PROJECT.into()).or_insert_with(|| Project::new(TOKEN));
        project.finish_due_actions();
        project
    }
}

/// An ID that needs more than 32 bits, as Hetzner's may, and so is none that a test picks.
fn new_id() -> u64 {
    5_000_000_000 + ids::serial()
}

/// A running Hetzner Cloud and Robot.
pub type HetznerSim = Sim<Hetzner>;

impl HetznerSim {
    /// Serves `hetzner` with the default [`Options`].
    pub async fn start(hetzner: Hetzner) -> io::Result<Self> {
        Self::start_with(hetzner, Options::default()).await
    }

    /// Serves `hetzner` on two endpoints: Cloud, then Robot.
    pub async fn start_with(hetzner: Hetzner, options: Options) -> io::Result<Self> {
        let mut sim = Self::new(hetzner, options)?;
        sim.serve(api::Api, api::BASE_PATH)?;
        sim.serve(robot::Api, "")?;
        Ok(sim)
    }

    /// The Cloud API, whose URL ends in `/v1`.
    pub fn cloud(&self) -> &Endpoint {
        &self.endpoints()[0]
    }

    /// The Robot web service.
    pub fn robot(&self) -> &Endpoint {
        &self.endpoints()[1]
    }

    /// The variables that point a controller at the Cloud API and the default project.
    pub fn cloud_env(&self) -> Vec<(&'static str, String)> {
        vec![("HCLOUD_ENDPOINT", self.cloud().url().into()), ("HCLOUD_TOKEN", TOKEN.into())]
    }

    /// The variables that turn Robot on and point a controller at it.
    pub fn robot_env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("ROBOT_ENABLED", "true".into()),
            ("ROBOT_ENDPOINT", self.robot().url().into()),
            ("ROBOT_USER", ROBOT_USER.into()),
            ("ROBOT_PASSWORD", ROBOT_PASSWORD.into()),
        ]
    }
}
