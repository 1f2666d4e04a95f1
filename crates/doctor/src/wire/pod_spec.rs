//! The spec of a pod or of a template: where it may run, and whether it is a controller.

use std::collections::BTreeMap;

use crate::snapshot::{
    CLUSTER_CA, Container, IngressController, Mount, PodPlacement, Program, Reference, Source, Store,
    Toleration, Variable, go_driver_of,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

use kubemoor_cluster::wire::WireNodeSelector;

/// The longest that an argument may grow when `$(VARIABLES)` are expanded, so that a small manifest cannot exhaust
/// memory.
const MAX_EXPANDED_BYTES: usize = 4096;
/// Caps memory use, because each mount holds a copy of its volume's items. A real controller has only a handful.
const MAX_MOUNTS: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub node_name: Option<String>,
    service_account_name: Option<String>,
    host_network: bool,
    dns_policy: String,
    node_selector: BTreeMap<String, String>,
    affinity: WirePodAffinity,
    tolerations: Vec<Toleration>,
    containers: Vec<WireContainer>,
    volumes: Vec<WirePodVolume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePodAffinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: WireNodeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireContainer {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Env>,
    env_from: Vec<EnvFrom>,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Env {
    name: String,
    value: String,
    value_from: Option<WireValueSources>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EnvFrom {
    prefix: String,
    secret_ref: Option<WireSourceRef>,
    config_map_ref: Option<WireSourceRef>,
}

/// What a variable, or a part of a projected volume, comes from.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireValueSources {
    #[serde(alias = "secretKeyRef")]
    secret: Option<WireSourceRef>,
    #[serde(alias = "configMapKeyRef")]
    config_map: Option<WireSourceRef>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSourceRef {
    #[serde(alias = "secretName", alias = "claimName")]
    name: String,
    key: String,
    items: Vec<Item>,
    optional: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    key: String,
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    mount_path: String,
    sub_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePodVolume {
    name: String,
    secret: Option<WireSourceRef>,
    config_map: Option<WireSourceRef>,
    projected: Projected,
    persistent_volume_claim: Option<WireSourceRef>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Projected {
    sources: Option<Vec<WireValueSources>>,
}

fn either<'a>(
    secret: &'a Option<WireSourceRef>,
    map: &'a Option<WireSourceRef>,
) -> Option<(Source, &'a WireSourceRef)> {
    let of = |store, one: &'a WireSourceRef| (Source { store, name: one.name.clone() }, one);
    secret.as_ref().map(|one| of(Store::Secret, one)).or_else(|| Some(of(Store::ConfigMap, map.as_ref()?)))
}

impl PodSpec {
    pub fn placement(self) -> PodPlacement {
        let affinity = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        PodPlacement {
            selector: self.node_selector,
            affinity: affinity.terms(),
            tolerations: self.tolerations,
        }
    }

    pub fn claims(&self, pod: &str) -> Vec<String> {
        let claim = |volume: &WirePodVolume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.name.clone()),
            None => volume.ephemeral.map(|_| format!("{pod}-{}", volume.name)),
        };
        self.volumes.iter().filter_map(claim).collect()
    }

    /// The container of a cloud controller or a CSI driver, and its position.
    fn program_container(&self) -> Option<(usize, &WireContainer)> {
        let containers = || self.containers.iter().enumerate();
        let controller = containers().find(|(_, container)| container.is_cloud_controller());
        // A driver's own container is the one with the cloud's config; the others are sidecars.
        let drivers = containers().filter(|(_, container)| container.is_known_driver());
        controller.or_else(|| drivers.min_by_key(|(_, one)| !one.mentions("--cloud-config")))
    }

    pub fn program_position(&self) -> Option<usize> {
        self.program_container().map(|(position, _)| position)
    }

    pub fn program(&self) -> Option<Program> {
        let (_, container) = self.program_container()?;
        Some(Program {
            is_cloud_controller: container.is_cloud_controller(),
            service_account: self.service_account_name.clone().unwrap_or_else(|| "default".to_owned()),
            container: container.reduce(&self.volumes),
            references: self.references(container),
            uses_cluster_dns: match &*self.dns_policy {
                "ClusterFirstWithHostNet" => true,
                "ClusterFirst" | "" => !self.host_network,
                _ => false,
            },
            mount_paths: container.volume_mounts.iter().map(|mount| mount.mount_path.clone()).collect(),
        })
    }

    pub fn program_name(&self) -> Option<&str> {
        self.program_container().map(|(_, container)| &*container.name)
    }

    pub fn ingress(&self) -> Option<IngressController> {
        let container =
            self.containers.iter().find(|container| IngressController::is_image(&container.image))?;
        IngressController::of(&container.reduce(&[]))
    }

    fn references(&self, container: &WireContainer) -> Vec<Reference> {
        let bulk = container
            .env_from
            .iter()
            .map(|from| (either(&from.secret_ref, &from.config_map_ref), "envFrom".to_owned()));
        let single = container.env.iter().filter_map(|env| {
            let from = env.value_from.as_ref()?;
            Some((either(&from.secret, &from.config_map), format!("the variable {}", env.name)))
        });
        let mounted = self.volumes.iter().flat_map(|volume| {
            volume.sources().map(|source| (Some(source), format!("the volume {}", volume.name)))
        });
        let mut references = Vec::new();
        for (source, user) in bulk.chain(single).chain(mounted) {
            let Some((source, wire)) =
                source.filter(|(source, wire)| !wire.optional && source.name != CLUSTER_CA)
            else {
                continue;
            };
            let keys =
                wire.items.iter().map(|item| &item.key).chain([&wire.key]).filter(|key| !key.is_empty());
            let reference = |key: Option<&String>| Reference {
                source: source.clone(),
                key: key.cloned(),
                user: user.clone(),
            };
            references.extend(keys.map(Some).chain([None]).map(reference).take(MAX_MOUNTS));
        }
        references
    }
}

impl WireContainer {
    fn mentions(&self, text: &str) -> bool {
        self.command.iter().chain(&self.args).any(|word| word.contains(text))
    }

    /// Whether this is a CSI driver for one of the supported clouds. Other vendors' drivers are of no interest here.
    fn is_known_driver(&self) -> bool {
        let is_kubemoor =
            self.image.contains("kubemoor")
                && self.command.iter().chain(&self.args).any(|word| {
                    word == "csi" || word.contains("-csi-address") || go_driver_of(word).is_some()
                });
        is_kubemoor
            || (self.image.contains("csi")
                && ["proxmox", "hcloud", "cinder"].iter().any(|name| self.image.contains(name)))
    }

    /// Whether this is a cloud controller manager. `--cloud-provider` alone does not show that, because the API server,
    /// the autoscaler and others take it too.
    fn is_cloud_controller(&self) -> bool {
        let is_named = |name: &str| self.image.contains(name) || self.mentions(name);
        let is_other_command =
            self.args.iter().any(|word| matches!(&**word, "csi" | "doctor" | "plan" | "explain"));
        let is_controller = is_named("cloud-controller") || self.image.contains("kubemoor");
        let names_cloud = self.mentions("--cloud-provider") || self.mentions("--cloud_provider");
        let has_own_config = is_named("kubemoor") && self.mentions("--config");
        (has_own_config || (is_controller && names_cloud)) && !is_other_command
    }

    fn reduce(&self, volumes: &[WirePodVolume]) -> Container {
        let bulk = self.env_from.iter().filter_map(|from| {
            let (source, _) = either(&from.secret_ref, &from.config_map_ref)?;
            Some(Variable::All { prefix: from.prefix.clone(), source })
        });
        let single =
            self.env.iter().filter_map(|Env { name, value, value_from }| match value_from {
                None => Some(Variable::Literal { name: name.clone(), value: value.clone() }),
                Some(from) => either(&from.secret, &from.config_map).map(|(source, reference)| {
                    Variable::Key { name: name.clone(), source, key: reference.key.clone() }
                }),
            });
        let mounts = self.volume_mounts.iter().take(MAX_MOUNTS).flat_map(|mount| {
            let volume = volumes.iter().find(|volume| volume.name == mount.name);
            volume.into_iter().flat_map(WirePodVolume::sources).map(|(source, reference)| Mount {
                source,
                path: mount.mount_path.clone(),
                sub_path: mount.sub_path.clone(),
                items: reference.items.iter().map(|item| (item.key.clone(), item.path.clone())).collect(),
            })
        });
        // Some manifests hand the whole command line to a shell.
        let words = self.command.iter().chain(&self.args).flat_map(|word| word.split_whitespace());
        Container {
            image: self.image.clone(),
            words: words
                .filter(|word| *word != "\\")
                .map(|word| if word.contains("$(") { self.expand(word) } else { word.to_owned() })
                .collect(),
            variables: bulk.chain(single).collect(),
            mounts: mounts.collect(),
        }
    }

    fn expand(&self, word: &str) -> String {
        let literals = self.env.iter().filter(|env| env.value_from.is_none());
        literals.rev().fold(word.to_owned(), |word, env| {
            let reference = format!("$({})", env.name);
            let fits =
                || word.len() + word.matches(&reference).count() * env.value.len() < MAX_EXPANDED_BYTES;
            if word.len() < MAX_EXPANDED_BYTES && fits() {
                word.replace(&reference, &env.value)
            } else {
                word
            }
        })
    }
}

impl WirePodVolume {
    fn sources(&self) -> impl Iterator<Item = (Source, &WireSourceRef)> {
        let parts =
            self.projected.sources.iter().flatten().filter_map(|part| either(&part.secret, &part.config_map));
        either(&self.secret, &self.config_map).into_iter().chain(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_cannot_multiply_a_word() {
        let env = vec![Env { name: "A".into(), value: "x".repeat(1000), value_from: None }];
        let container = WireContainer { env, ..WireContainer::default() };
        assert_eq!(container.expand("$(A)$(A)").len(), 2000);
        assert_eq!(container.expand(&"$(A)".repeat(1000)).len(), 4000);
    }

    #[test]
    fn the_go_driver_s_pod_with_kubemoor_s_image_is_a_driver() {
        let container =
            serde_json::json!({ "image": "example/kubemoor", "args": ["--csi-address=/csi.sock"] });
        let spec: PodSpec = serde_json::from_value(serde_json::json!({ "containers": [container] })).unwrap();
        assert!(spec.program().is_some_and(|program| !program.is_cloud_controller));
    }
}
