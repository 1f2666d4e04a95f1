//! Reads the Secrets and ConfigMaps that the checks refer to. Their values are not kept.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use kubemoor_cluster::{ApiError, Cluster};
use serde::Deserialize;

use crate::Installation;
use crate::snapshot::{IngressController, Snapshot, Source, SourceContent, Store};

/// Anyone who may create pods can make some that look like a controller's.
const MOST_SOURCES: usize = 100;
const CONCURRENT_READS: usize = 4;
/// A shorter value is a setting, such as `true`, and would be found in any text.
const SHORTEST_SECRET: usize = 6;

type Data = BTreeMap<String, Vec<u8>>;

/// A Secret or a ConfigMap.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored<T> {
    data: Option<BTreeMap<String, T>>,
    binary_data: Option<BTreeMap<String, ByteString>>,
}

impl<T> Stored<T> {
    fn bytes(self, of: impl Fn(T) -> Vec<u8>) -> Data {
        let binary = self.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0));
        self.data.into_iter().flatten().map(|(key, value)| (key, of(value))).chain(binary).collect()
    }
}

/// What a Secret or ConfigMap holds, by key. `None` if it does not exist.
pub async fn read_source(
    cluster: &Cluster,
    namespace: &str,
    source: &Source,
) -> Result<Option<Data>, ApiError> {
    let objects = |plural| cluster.objects(format!("/api/v1/namespaces/{namespace}/{plural}"));
    Ok(match source.store {
        Store::Secret => {
            let secret = objects("secrets").get::<Stored<ByteString>>(&source.name).await?;
            secret.map(|secret| secret.bytes(|bytes| bytes.0))
        }
        Store::ConfigMap => {
            let map = objects("configmaps").get::<Stored<String>>(&source.name).await?;
            map.map(|map| map.bytes(String::into_bytes))
        }
    })
}

/// One that cannot be read is left out.
pub(super) async fn add_to(snapshot: &mut Snapshot, cluster: &Cluster) {
    let read = async |(namespace, source): (String, Source)| {
        let data = read_source(cluster, &namespace, &source).await;
        (namespace, source, data)
    };
    let answers: Vec<_> = stream::iter(wanted(snapshot))
        .take(MOST_SOURCES)
        .map(read)
        .buffered(CONCURRENT_READS)
        .collect()
        .await;
    for (namespace, source, data) in answers {
        let Ok(data) = data else { continue };
        if let Some(data) = data.as_ref().filter(|_| source.store == Store::Secret) {
            blank_out(snapshot, &secrets_in(data));
        }
        snapshot.sources.insert((namespace, source), data.as_ref().map(SourceContent::of));
    }
}

fn wanted(snapshot: &Snapshot) -> BTreeSet<(String, Source)> {
    let mut wanted = BTreeSet::new();
    for Installation { object, program, .. } in Installation::all(snapshot) {
        wanted.extend(program.references.iter().map(|one| (object.namespace.clone(), one.source.clone())));
    }
    for (namespace, name) in snapshot.classes.iter().filter_map(|class| class.stage_secret()) {
        wanted.insert((namespace.to_owned(), Source { store: Store::Secret, name: name.to_owned() }));
    }
    for pod in snapshot.pods.iter() {
        if let Some(IngressController::Nginx { namespace, config_map }) = pod.ingress.as_deref() {
            let source = Source { store: Store::ConfigMap, name: config_map.clone() };
            wanted.insert((namespace.as_ref().unwrap_or(&pod.namespace).clone(), source));
        }
    }
    // This leaves out templates, and whatever else could not stand in a path.
    let is_name = kubemoor_core::label::is_dns_subdomain;
    wanted.retain(|(namespace, source)| is_name(namespace) && is_name(&source.name));
    wanted
}

/// Each value, and in a value that is a config file, each setting whose name says that it is a credential.
fn secrets_in(data: &Data) -> Vec<String> {
    let mut secrets = Vec::new();
    for text in data.values().map(|bytes| String::from_utf8_lossy(bytes)) {
        let settings = text.lines().filter_map(|line| line.split_once([':', '=']));
        let is_credential = |(name, _): &(&str, &str)| {
            ["pass", "secret", "token"].iter().any(|word| name.to_ascii_lowercase().contains(word))
        };
        let values = settings.filter(is_credential).map(|(_, value)| value).chain([&*text]);
        secrets.extend(values.map(|value| value.trim().trim_matches(['"', '\'']).to_owned()));
    }
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    secrets
}

/// A program that dies may print its credentials, and `doctor` quotes what it printed.
fn blank_out(snapshot: &mut Snapshot, secrets: &[String]) {
    let troubles = snapshot.pods.0.iter_mut().flatten().filter_map(|pod| pod.trouble.as_mut());
    for exit in troubles.filter_map(|trouble| trouble.last_exit.as_mut()) {
        for secret in secrets {
            exit.message = exit.message.replace(secret, "[redacted]");
        }
    }
}
