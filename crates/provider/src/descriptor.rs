//! The one place where a kind of cloud describes itself.
//!
//! `Sources` is the reader of configuration files and variables. It is a type parameter because this crate holds only
//! traits, and the reader is in `kubemoor-support`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_core::Finding;
use kubemoor_core::cloud::{DiskAddress, Observer};

use crate::volumes::DriverParts;
use crate::{Accounts, StateStore};

/// Each cloud's crate exports one, as `DESCRIPTOR`.
pub struct Descriptor<Sources> {
    pub facts: KnownCloud,
    /// Whether it is configured by a file.
    pub has_file: bool,
    /// The variables that it reads.
    pub variables: fn() -> Vec<String>,
    /// Whether instance IDs are unique across all accounts. If not, two configured clouds may not have the same account
    /// ID.
    pub has_global_ids: bool,
    /// Takes the path of the cloud's config file, if one was given.
    pub provider: fn(Option<PathBuf>) -> Box<dyn Provider<Sources>>,
    pub driver: DriverParts<Sources>,
}

/// Static facts about a cloud, for checking a cluster without calling that cloud.
#[derive(Clone, Copy, Debug)]
pub struct KnownCloud {
    /// The values of `--cloud-provider`, the usual one first.
    pub names: &'static [&'static str],
    /// The schemes of its provider IDs.
    pub schemes: &'static [&'static str],
    /// Whether its controller serves load balancers and routes.
    pub has_network: bool,
    /// A variable by which its controller is told to leave routes alone.
    pub routes_switch: Option<&'static str>,
    /// The prefixes of the environment variables that are plain settings: they hold no credential, and do not say where
    /// one is sent.
    pub setting_prefixes: &'static [&'static str],
    /// The variable that names the private network. Without it, healthy Nodes would seem to have the wrong addresses.
    pub network_setting: Option<&'static str>,
    /// The annotation that has a Service's balancer speak the PROXY protocol.
    pub proxy_annotation: Option<&'static str>,
    /// The name of the cloud's CSI driver.
    pub csi_driver: &'static str,
    /// A word in the names of its Go program's images.
    pub csi_image: &'static str,
    pub csi_rules: DriverRules,
    /// `None` if the cloud does not tell which hypervisor an instance is on.
    pub hosts: Option<HostRules>,
}

#[derive(Clone, Copy, Debug)]
pub struct HostRules {
    /// The label by which a Node names its instance's hypervisor.
    pub label: &'static str,
    /// The command that moves a running instance to another host, given the instance's ID as a shell word.
    pub migration: fn(&str) -> String,
}

impl KnownCloud {
    pub fn name(&self) -> &'static str {
        self.names.first().copied().unwrap_or_default()
    }

    pub fn is_setting(&self, variable: &str) -> bool {
        self.setting_prefixes.iter().any(|prefix| variable.starts_with(prefix))
    }
}

/// What a CSI driver accepts, and how it finds things.
#[derive(Clone, Copy, Debug)]
pub struct DriverRules {
    /// Why it refuses a class with these parameters.
    pub class: fn(&BTreeMap<String, String>) -> Option<Finding>,
    /// Reads a volume handle.
    pub address: fn(&str) -> Result<DiskAddress, Finding>,
    /// The parameter by which a class chooses its storage.
    pub storage_parameter: &'static str,
    /// Whether it finds a Node's instance by the Node's name and region label. If not, it goes by the instance's ID.
    pub finds_nodes_by_name: bool,
    /// Whether a raw block volume can be attached to several Nodes.
    pub multi_attach: bool,
    /// Whether a class is expected to work in every zone. Where zones are hosts, a storage on a few is usual.
    pub spans_zones: bool,
    /// Whether a class has a node-stage secret only to be encrypted.
    pub stage_secret_encrypts: bool,
    /// What to say of a disk with no PersistentVolume, if other clusters use the same account.
    pub shared_account_note: &'static str,
    /// The words that lead to the command that deletes a disk.
    pub removal_lead: &'static str,
}

/// Turns a cloud's configuration into accounts, again whenever a file changes. No method calls the cloud.
pub trait Provider<Sources>: Send + Sync {
    /// Reads the configuration through `sources`, and reports every problem there.
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Accounts>;

    /// Where the credentials would be sent, in words for a person.
    fn endpoints(&self, sources: &mut Sources) -> Vec<String>;

    fn process_options(&self, _sources: &mut Sources) -> ProcessOptions {
        ProcessOptions::default()
    }

    /// Offers a place for what its accounts must remember across a restart. If it is called at all, that is before the
    /// accounts are first used.
    fn keep_state_in(&self, _store: &Arc<dyn StateStore>) {}
}

/// Process-wide behaviour, such as logging and metrics, that is carried over from the cloud's Go controller.
#[derive(Debug, Default)]
pub struct ProcessOptions {
    pub logs_calls: bool,
    pub plain_metrics: Option<PlainMetrics>,
    /// A line for the log about each setting that changes nothing.
    pub ignored: Vec<String>,
}

/// A port that serves `/metrics` over plain HTTP.
#[derive(Debug)]
pub struct PlainMetrics {
    /// `host:port` or `:port`.
    pub address: String,
    /// Whether the user set the address. If so, metrics are served to anyone who can reach it, not only to private
    /// addresses.
    pub is_chosen: bool,
    /// What to do if the port is taken.
    pub remedy: &'static str,
}
