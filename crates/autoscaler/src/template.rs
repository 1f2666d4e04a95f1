//! The Node that a group's next server would be, by which the autoscaler scales from zero.

use std::collections::BTreeMap;

use kubemoor_core::keys::{self, Topology};
use kubemoor_core::servers::scaling::ScalableGroup;

use crate::proto::Node;
use crate::proto::node::{Condition, Metadata, Quantity, Spec, Status, Taint};

/// The kubelet's default.
const PODS: u64 = 110;
/// What is left for pods, in percent. Too high a guess would make a server on which the pod does not fit.
const USABLE_MEMORY: u64 = 90;
const USABLE_DISK: u64 = 80;

pub(crate) fn node(ScalableGroup { group, spec, servers, ledger }: ScalableGroup<'_>) -> Option<Node> {
    let shape = ledger.shape.as_ref().filter(|shape| shape.revision == servers.revision())?;
    let name = format!("{}-template", group.name);
    let of_kubelet = [
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", shape.architecture.as_deref().unwrap_or("amd64")),
        (keys::HOST_NAME, &name),
    ];
    let of_cloud = [
        (Topology::Region, &shape.region),
        (Topology::Zone, &shape.zone),
        (Topology::InstanceType, &shape.instance_type),
    ];
    let of_cloud =
        of_cloud.into_iter().filter_map(|(topology, value)| Some((topology.keys()[0], value.as_deref()?)));
    let of_group = spec.labels.iter().map(|(key, value)| (&**key, &**value));
    let labels = of_kubelet
        .into_iter()
        .chain(of_group)
        .chain(of_cloud)
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect();

    let amounts = [
        ("cpu", Some(shape.cpus.into())),
        ("pods", Some(PODS)),
        ("memory", Some(shape.memory_bytes / 100 * USABLE_MEMORY)),
        ("ephemeral-storage", shape.disk_bytes.map(|bytes| bytes / 100 * USABLE_DISK)),
    ];
    let quantity =
        |(name, amount): (&str, Option<u64>)| Some((name.to_owned(), Quantity { text: amount?.to_string() }));
    let capacity: BTreeMap<_, _> = amounts.into_iter().filter_map(quantity).collect();
    let taints = spec.taints.iter().map(|taint| Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.clone(),
    });
    let conditions = vec![Condition { r#type: "Ready".to_owned(), status: "True".to_owned() }];
    Some(Node {
        metadata: Some(Metadata { name, labels }),
        spec: Some(Spec { taints: taints.collect() }),
        status: Some(Status { allocatable: capacity.clone(), capacity, conditions }),
    })
}
