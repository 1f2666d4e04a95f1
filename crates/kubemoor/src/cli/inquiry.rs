//! The flags of `doctor`, `explain` and `plan`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use kubemoor_cluster::ConnectOptions;
use kubemoor_core::Code;
use kubemoor_doctor::ExplainKind;
use kubemoor_doctor::snapshot::Container;
use kubemoor_support::config::closest;

use super::args::{PlanningArgs, path_unless_empty};
use crate::clouds::{CloudKind, Setup};

#[derive(Args)]
pub struct InquiryArgs {
    /// The format of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub output: OutputFormat,
    /// Show each Finding and each change by itself, with nothing folded
    #[arg(long)]
    pub all: bool,

    /// The kubeconfig to use [default: KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<OsString>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    context: Option<String>,
    /// Read what `kubectl get -o yaml` or `-o json` printed, in place of a cluster; `-` for standard input
    #[arg(
        short = 'f',
        long,
        value_name = "DUMP",
        help_heading = "Cluster",
        conflicts_with = "credentials_from_cluster"
    )]
    pub from_file: Vec<PathBuf>,

    /// Ask the cloud with the installed controller's own config and Secret
    #[arg(long, conflicts_with_all = ["cloud_config", "config"], help_heading = "Cloud")]
    pub credentials_from_cluster: bool,
    /// Which cloud to ask [default: none]
    #[arg(long, value_name = "NAME", ignore_case = true, help_heading = "Cloud")]
    pub cloud_provider: Option<CloudKind>,
    /// Proxmox's config.yaml or OpenStack's cloud.conf. Hetzner reads HCLOUD_* variables
    #[arg(long, value_name = "FILE", requires = "cloud_provider", help_heading = "Cloud")]
    cloud_config: Option<OsString>,
    /// Kubemoor's own file, which lists any mix of clouds, in place of those two flags
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cloud_provider", "cloud_config"], help_heading = "Cloud")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub planning: PlanningArgs,
}

#[derive(Args)]
pub struct ExplainArgs {
    /// A Finding's code, or KIND/NAME for a host, node, nodegroup, service, pod, statefulset, pvc, pv or storageclass
    #[arg(value_name = "CODE|KIND/NAME")]
    topic: String,
    /// The name, if it does not follow the kind after a slash
    name: Option<String>,
    /// The object's namespace [default: that of the context]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    pub inquiry: InquiryArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

pub enum Topic<'a> {
    Code(Code),
    Object { kind: ExplainKind, namespace: Option<&'a str>, name: &'a str },
}

impl InquiryArgs {
    pub fn connect_options(&self) -> ConnectOptions {
        let context = self.context.clone().filter(|context| !context.is_empty());
        ConnectOptions {
            kubeconfig: path_unless_empty(self.kubeconfig.as_ref()),
            context,
            ..ConnectOptions::default()
        }
    }

    /// The configuration on this machine that the clouds are asked with.
    pub fn setup(&self) -> Option<Setup> {
        Setup::of(self.config.clone(), self.cloud_provider, path_unless_empty(self.cloud_config.as_ref()))
            .filter(|_| !self.credentials_from_cluster)
    }
}

impl ExplainArgs {
    pub fn topic(&self) -> Result<Topic<'_>, String> {
        let parts: Vec<_> =
            self.topic.trim().split('/').chain(self.name.iter().flat_map(|name| name.split('/'))).collect();
        let (kind, namespace, name) = match parts[..] {
            [kind, name] if !name.is_empty() => (kind, self.namespace.as_deref(), name),
            [kind, namespace, name] => (kind, Some(namespace), name),
            [word] if word.parse::<ExplainKind>().is_err() => return code(word).map(Topic::Code),
            _ => return Err("expected a code, KIND/NAME or KIND/NAMESPACE/NAME".to_owned()),
        };
        Ok(Topic::Object { kind: kind.parse()?, namespace, name })
    }
}

fn code(word: &str) -> Result<Code, String> {
    let known = Code::ALL.iter().copied().find(|code| code.as_str().eq_ignore_ascii_case(word));
    known.ok_or_else(|| match closest(word, Code::ALL.iter().map(|code| code.as_str())) {
        Some(meant) => format!("there is no code {word:?}; did you mean {meant}?"),
        None => format!(
            "there is no code {word:?}; for an object, write KIND/NAME, as in node/{}",
            word.escape_debug()
        ),
    })
}

/// The flags that shape a plan, as the installed controller has them.
pub fn inherited_flags(container: &Container) -> Vec<String> {
    let flags = PlanningArgs::augment_args(clap::Command::new(""));
    let inherit = |name: &str| {
        let value = match name {
            // Repeats of these add up.
            "controllers" | "copy-cloud-labels" => container.flag_values(name).collect::<Vec<_>>().join(","),
            _ => container.flag(name)?.to_owned(),
        };
        let flag = format!("--{name}={value}");
        // The value may still be a variable that only the kubelet can fill in.
        let is_usable = !value.is_empty()
            && !value.contains("$(")
            && flags.clone().try_get_matches_from(["", &flag]).is_ok();
        is_usable.then_some(flag)
    };
    flags.get_arguments().filter_map(|argument| inherit(argument.get_long()?)).collect()
}
