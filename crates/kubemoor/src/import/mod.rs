//! `kubemoor import kops`.

mod convert;
mod documents;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use kubemoor_core::groups::NodeGroupSpec;
use kubemoor_core::label;
use kubemoor_support::config::{Environment, Place, Sources};
use serde::Serialize;

use self::documents::Documents;
use crate::output;

const MAX_WARNINGS: usize = 2000;

#[derive(Args)]
pub struct KopsArgs {
    /// What `kops get -o yaml` prints, or InstanceGroups alone; `-` for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Import only this kOps cluster; also the cluster of a group that names none
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// kOps runs with the feature flag APIServerNodes, so the control plane has the api-server role too
    #[arg(long)]
    api_server_nodes: bool,
    /// Let NoExecute taints be put on running Nodes
    #[arg(long)]
    allow_eviction: bool,
    /// Also carry over the type, image, sizes, zone and rolling update of workers, so that Kubemoor makes their servers
    #[arg(long)]
    servers: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    api_version: &'static str,
    kind: &'static str,
    metadata: KopsMeta,
    spec: NodeGroupSpec,
}

#[derive(Serialize)]
struct KopsMeta {
    name: String,
}

/// Prints all NodeGroups or none, as the output is usually piped to `kubectl apply`.
pub fn kops(args: &KopsArgs) -> ExitCode {
    let mut sources = Sources::new(Environment::default()).with_max_warnings(MAX_WARNINGS);
    let documents = Documents::read(&mut sources, &args.files);
    let manifests = manifests(&mut sources, &documents, args);
    if manifests.is_empty() && !sources.has_errors() {
        let fix = "give it the output of: kops get instancegroups -o yaml; and check --cluster-name";
        sources.error(&Place::named("the input"), "it has no InstanceGroup whose servers become Nodes", fix);
    }
    let (errors, warnings, _) = sources.into_parts();
    for warning in warnings.iter() {
        output::note(format_args!("warning: {warning}"));
    }
    for error in errors.iter() {
        output::note(format_args!("error: {error}"));
    }
    if !errors.is_empty() {
        return ExitCode::from(output::COULD_NOT_RUN);
    }
    match manifests.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>() {
        Ok(documents) => output::print(&documents.join("---\n")),
        Err(error) => output::fail(error),
    }
}

fn manifests(sources: &mut Sources, documents: &Documents, args: &KopsArgs) -> Vec<Manifest> {
    let groups: Vec<_> = (documents.groups.iter())
        .filter_map(|group| Some((convert::instance_group(sources, group, documents, args)?, &group.place)))
        .collect();
    let clusters: BTreeSet<_> = groups.iter().map(|(group, _)| &group.cluster).collect();
    let has_several_clusters = clusters.len() > 1;

    // Of two objects with one name, `kubectl apply` would silently keep the last.
    let mut taken = BTreeMap::new();
    let mut manifests = Vec::new();
    for (convert::Imported { name: own_name, cluster, spec }, place) in groups {
        let full_name = if has_several_clusters { format!("{own_name}.{cluster}") } else { own_name.clone() };
        let name = object_name(&full_name);
        match taken.insert(name.clone(), full_name.clone()) {
            Some(other) if other == full_name => {
                sources.error(place, format!("InstanceGroup {own_name} comes twice"), "remove one");
            }
            _ if !label::is_dns_subdomain(&name) => {
                let message = format!("no NodeGroup can be named after InstanceGroup {own_name}");
                sources.error(place, message, "name it with at most 253 ASCII letters, digits and '-'");
            }
            Some(other) => {
                let fix = "import one of them by itself, and rename its NodeGroup";
                sources.error(place, format!("{other} and {full_name} would both be NodeGroup {name}"), fix);
            }
            None => {}
        }
        let metadata = KopsMeta { name };
        manifests.push(Manifest { api_version: "kubemoor.dev/v1alpha1", kind: "NodeGroup", metadata, spec });
    }
    manifests
}

/// kOps takes names that Kubernetes does not.
fn object_name(name: &str) -> String {
    let parts = name.split('.').map(|part| {
        let part = part.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        part.trim_matches('-').to_owned()
    });
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}
