//! One InstanceGroup as a NodeGroup, by kOps' rules.

use std::collections::BTreeMap;

use kubemoor_core::cluster::Field;
use kubemoor_core::groups::{GroupSelector, GroupTaint, KopsSelector, NodeGroupSpec, limits};
use kubemoor_core::kops::KopsRole;
use kubemoor_core::label;
use kubemoor_support::config::yaml::Yaml;
use kubemoor_support::config::{Place, Sources};

use super::KopsArgs;
use super::documents::{self, Documents, text_at};

const CONTROL_PLANE_LABELS: [&str; 2] =
    ["kops.k8s.io/kops-controller-pki", "node.kubernetes.io/exclude-from-external-load-balancers"];
const GPU_TAINT: &str = "nvidia.com/gpu";
const MAX_CLUSTER_NAME_BYTES: usize = 253;

pub(super) struct Imported {
    pub name: String,
    pub cluster: String,
    pub spec: NodeGroupSpec,
}

struct Conversion<'a> {
    sources: &'a mut Sources,
    name: &'a str,
    /// Each with its value and where that was given.
    labels: BTreeMap<String, (String, Place)>,
    taints: Vec<GroupTaint>,
    /// A list was too long to go through, as a Cluster's would be for each of its groups.
    is_overfull: bool,
}

/// `None` after an error, and for a group that is not to be imported.
pub(super) fn instance_group(
    sources: &mut Sources,
    group: &Yaml,
    all: &Documents,
    args: &KopsArgs,
) -> Option<Imported> {
    let Some(name) = documents::name(group) else {
        sources.error(&group.place, "this InstanceGroup has no name", "set metadata.name");
        return None;
    };
    let cluster_name = cluster_name(sources, group, all, args)?;
    let role = role(sources, group)?;
    let cluster = all.clusters.iter().find(|cluster| documents::name(cluster) == Some(cluster_name));
    if cluster.is_none() {
        let message = format!(
            "Cluster {cluster_name} is not in the input, so {name} lacks its kubelet labels and taints"
        );
        sources.warn(&group.place, message, "if it has any, import the output of: kops get -o yaml");
    }

    let mut conversion =
        Conversion { sources, name, labels: BTreeMap::new(), taints: Vec::new(), is_overfull: false };
    conversion.gather(group, cluster, role, args);
    let Conversion { labels, taints, is_overfull, .. } = conversion;
    if is_overfull || labels.len() > limits::LABELS || taints.len() > limits::TAINTS {
        let message = format!("{name} has more than {} labels or {} taints", limits::LABELS, limits::TAINTS);
        sources.error(&group.place, message, "remove some");
    }
    let evicts = taints.iter().any(|taint| taint.field().evicts());
    if evicts && !args.allow_eviction {
        let message = format!("{name} has a NoExecute taint, which only new Nodes will get");
        sources.warn(&group.place, message, "to put it on running Nodes too, pass --allow-eviction");
    }
    let kops = KopsSelector { cluster: cluster_name.to_owned(), instance_group: name.to_owned() };
    let mut spec = NodeGroupSpec {
        selector: GroupSelector { kops: Some(kops), ..GroupSelector::default() },
        replace_kops_labels: true,
        labels: labels.into_iter().map(|(key, (value, _))| (key, value)).collect(),
        taints,
        allow_eviction: evicts && args.allow_eviction,
        ..NodeGroupSpec::default()
    };
    if args.servers && role == KopsRole::Node {
        super::servers::add(sources, group, cluster, name, &mut spec)?;
    } else if args.servers {
        sources.warn(
            &group.place,
            format!("{name} gets no servers, as Kubemoor makes only workers"),
            "leave them to kOps",
        );
    }
    Some(Imported { name: name.to_owned(), cluster: cluster_name.to_owned(), spec })
}

fn cluster_name<'a>(
    sources: &mut Sources,
    group: &'a Yaml,
    all: &'a Documents,
    args: &'a KopsArgs,
) -> Option<&'a str> {
    let only = all.clusters.first().filter(|_| all.clusters.len() == 1).and_then(documents::name);
    let chosen = args.cluster_name.as_deref().map(str::trim);
    let name = text_at(group, &["metadata", "labels", "kops.k8s.io/cluster"]).or(chosen).or(only);
    if name.is_none() {
        let fix = "pass --cluster-name, or give it the label kops.k8s.io/cluster";
        sources.error(&group.place, "this InstanceGroup names no cluster", fix);
    }
    if name.is_some_and(|name| name.len() > MAX_CLUSTER_NAME_BYTES) {
        let message = format!("its cluster's name is longer than {MAX_CLUSTER_NAME_BYTES} bytes");
        sources.error(&group.place, message, "give the name that kOps has");
        return None;
    }
    name.filter(|name| chosen.is_none_or(|chosen| chosen == *name))
}

/// `None` for a bastion too, which is no Node.
fn role(sources: &mut Sources, group: &Yaml) -> Option<KopsRole> {
    let role = text_at(group, &["spec", "role"]).and_then(|role| role.parse().ok());
    if role.is_none() {
        let place = &group.at(&["spec", "role"]).unwrap_or(group).place;
        sources.error(
            place,
            "spec.role is missing or unknown",
            "write Node, Master, ControlPlane, APIServer or Bastion",
        );
    }
    role.filter(|role| *role != KopsRole::Bastion)
}

impl Conversion<'_> {
    /// Labels go from the weakest to the strongest.
    fn gather(&mut self, group: &Yaml, cluster: Option<&Yaml>, role: KopsRole, args: &KopsArgs) {
        let is_control_plane = role == KopsRole::ControlPlane;
        let of_cluster = |key| cluster?.at(&["spec", key]);
        let control_plane_kubelet = of_cluster("masterKubelet").or(of_cluster("controlPlaneKubelet"));
        let own_kubelet = group.at(&["spec", "kubelet"]);
        let role_place = &group.at(&["spec", "role"]).unwrap_or(group).place;

        let base_kubelet = if is_control_plane { control_plane_kubelet } else { of_cluster("kubelet") };
        self.labels_of(base_kubelet);
        self.labels_of(own_kubelet);
        let api_server = KopsRole::ApiServer.label().filter(|_| is_control_plane && args.api_server_nodes);
        let mandatory = CONTROL_PLANE_LABELS.into_iter().filter(|_| is_control_plane);
        for key in role.label().into_iter().chain(api_server).chain(mandatory) {
            self.label(key, "", role_place);
        }
        self.labels_of(group.get("spec"));

        let kubelets =
            [of_cluster("kubelet"), control_plane_kubelet.filter(|_| is_control_plane), own_kubelet];
        for parent in kubelets.into_iter().chain([group.get("spec")]) {
            self.taints_of(parent);
        }
        if let Some(key) = role.label().filter(|_| role != KopsRole::Node) {
            self.taint(&format!("{key}:NoSchedule"), role_place);
        }

        // kOps gives the GPU label on OpenStack, but not on Hetzner.
        let is_on_hetzner = of_cluster("cloudProvider").is_some_and(|provider| {
            provider.as_text() == Some("hetzner") || provider.get("hetzner").is_some()
        });
        if let Some(place) = self.runtime_feature(group, "nvidiaGPU").filter(|_| !is_on_hetzner) {
            self.label("kops.k8s.io/gpu", "1", &place);
            if self.taints.iter().all(|taint| !taint.key.starts_with(GPU_TAINT)) {
                self.taint(&format!("{GPU_TAINT}:NoSchedule"), &place);
            }
        }
        if let Some(place) = self.runtime_feature(group, "gvisor").filter(|_| role == KopsRole::Node) {
            self.label("kops.k8s.io/gvisor", "1", &place);
        }
    }

    /// Where the group switches it on, if it does.
    fn runtime_feature(&mut self, group: &Yaml, name: &str) -> Option<Place> {
        let feature = group.at(&["spec", "containerd", name])?;
        feature.flag(self.sources, "enabled")?.then(|| feature.place.clone())
    }

    fn unless_too_many<'e, T>(&mut self, entries: &'e [T]) -> &'e [T] {
        self.is_overfull |= entries.len() > limits::LABELS;
        if self.is_overfull { &[] } else { entries }
    }

    fn labels_of(&mut self, parent: Option<&Yaml>) {
        let labels =
            parent.and_then(|parent| parent.get("nodeLabels")?.expect_map(self.sources, "nodeLabels"));
        for (key, value) in self.unless_too_many(labels.map(Yaml::entries).unwrap_or_default()) {
            match value.as_text().or(value.is_null().then_some("")) {
                Some(text) => self.label(key, text.trim(), &value.place),
                None => self.sources.error(
                    &value.place,
                    format!("label {key} is not a single value"),
                    "put it in quotes",
                ),
            }
        }
    }

    fn label(&mut self, key: &str, value: &str, place: &Place) {
        if let Some(problem) = Field::Label(key.to_owned()).problem(value) {
            return self.sources.error(place, format!("label {key} {problem}"), label::ADVICE);
        }
        let shadowed = self.labels.insert(key.to_owned(), (value.to_owned(), place.clone()));
        if let Some((old, old_place)) = shadowed.filter(|(old, _)| old != value) {
            let message = format!("in {}, {key}={old} is shadowed by {value:?} from {place}", self.name);
            self.sources.warn(&old_place, message, "none is needed if that is meant; kOps does the same");
        }
    }

    fn taints_of(&mut self, parent: Option<&Yaml>) {
        let Some(taints) = parent.and_then(|parent| parent.at(&["taints"])) else { return };
        let form = "write a list, with each entry as key=value:Effect";
        let Some(entries) = taints.as_list() else {
            return self.sources.error(&taints.place, "taints is not a list", form);
        };
        for entry in self.unless_too_many(entries) {
            match entry.as_text() {
                Some(text) => self.taint(text, &entry.place),
                None => self.sources.error(&entry.place, "this taint is not a single value", form),
            }
        }
    }

    fn taint(&mut self, text: &str, place: &Place) {
        let Some((pair, effect)) = text.split_once(':') else {
            let message = format!("taint {text} has no effect, and is left out");
            return self.sources.warn(place, message, "add :NoSchedule, :PreferNoSchedule or :NoExecute");
        };
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let mut effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"].into_iter();
        let effect = effects.find(|known| known.eq_ignore_ascii_case(effect.trim())).unwrap_or(effect);
        let [key, value, effect] = [key, value, effect].map(|part| part.trim().to_owned());
        let taint = GroupTaint { key, value, effect };

        if let Some(problem) = taint.field().problem(&taint.value) {
            return self.sources.error(place, format!("taint {text} {problem}"), "write key=value:Effect");
        }
        if taint.key.ends_with("/agent-not-ready") {
            let message = format!(
                "taint {text} is left out, as its agent removes it and a NodeGroup would put it back"
            );
            return self.sources.warn(place, message, "none is needed: the kubelet still registers with it");
        }
        match self.taints.iter_mut().find(|other| other.field() == taint.field()) {
            None => self.taints.push(taint),
            Some(other) if other.value == taint.value => {}
            Some(other) => {
                let message =
                    format!("in {}, taint {text} shadows one with the value {:?}", self.name, other.value);
                self.sources.warn(place, message, "remove one: a Node takes each key and effect once");
                *other = taint;
            }
        }
    }
}
