//! The variables and files that an installed controller sees, held in memory only.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::snapshot::{CLUSTER_CA, Container, Mount, Source, Variable};
use crate::{Installation, live};
use kubemoor_cluster::Cluster;
use kubemoor_core::printable;

type Contents<'a> = BTreeMap<&'a Source, BTreeMap<String, Vec<u8>>>;

/// It has no `Debug`, as it holds credentials.
pub struct PodEnvironment {
    pub variables: Vec<(String, String)>,
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

pub async fn environment(
    cluster: &Cluster,
    installation: &Installation<'_>,
) -> Result<PodEnvironment, String> {
    let (container, namespace) = (&installation.program.container, &installation.object.namespace);
    let of_variables = container.variables.iter().filter_map(|variable| match variable {
        Variable::Literal { .. } => None,
        Variable::Key { source, .. } | Variable::All { source, .. } => Some(source),
    });
    let mut contents = Contents::new();
    for source in of_variables.chain(container.mounts.iter().map(|mount| &mount.source)) {
        if contents.contains_key(source) || source.name == CLUSTER_CA {
            continue;
        }
        let content = match live::read_source(cluster, namespace, source).await {
            // It may be optional. If not, the config's reader says what is missing.
            Ok(content) => content.unwrap_or_default(),
            Err(error) => {
                let Source { store, name } = source;
                return Err(printable(&format!(
                    "cannot read {store:?} {namespace}/{name} of {}: {error}",
                    installation.object
                )));
            }
        };
        contents.insert(source, content);
    }
    let environment = assemble(container, &contents);
    let (file, flags) = match container.flag("config") {
        Some(file) => (Some(file), "--config"),
        None => (container.flag("cloud-config"), "--cloud-provider and --cloud-config"),
    };
    match file.map(Path::new) {
        Some(path) if container.mounts.iter().all(|mount| !path.starts_with(&mount.path)) => {
            Err(printable(&format!(
                "{} has {} from its host or image, not from a Secret; copy it here, and give {flags}",
                installation.object,
                path.display()
            )))
        }
        _ => Ok(environment),
    }
}

fn assemble(container: &Container, contents: &Contents<'_>) -> PodEnvironment {
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let variables = container.variables.iter().flat_map(|variable| -> Vec<_> {
        match variable {
            Variable::Literal { name, value } => vec![(name.clone(), value.clone())],
            Variable::Key { name, source, key } => {
                let value = contents.get(source).and_then(|content| content.get(key));
                value.map(|value| (name.clone(), text(value))).into_iter().collect()
            }
            Variable::All { prefix, source } => {
                let content = contents.get(source).into_iter().flatten();
                content.map(|(key, value)| (format!("{prefix}{key}"), text(value))).collect()
            }
        }
    });
    let files = container.mounts.iter().flat_map(|mount| {
        let content = contents.get(&mount.source).into_iter().flatten();
        content.filter_map(|(key, bytes)| Some((mounted_path(mount, key)?, bytes.clone())))
    });
    PodEnvironment { variables: variables.collect(), files: files.collect() }
}

fn mounted_path(mount: &Mount, key: &str) -> Option<PathBuf> {
    let in_volume =
        if mount.items.is_empty() { key } else { &mount.items.iter().find(|(item, _)| item == key)?.1 };
    Some(Path::new(&mount.path).join(Path::new(in_volume).strip_prefix(&mount.sub_path).ok()?))
}
