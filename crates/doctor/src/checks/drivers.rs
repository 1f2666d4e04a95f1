//! Whether each Node can attach volumes, and whether its volumes pin it to a host.

use std::collections::HashMap;

use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, Finding, abridged};

use super::containers::{self, Diagnosis};
use crate::input::DoctorInput;
use crate::object::counted;
use crate::snapshot::CsiNode;
use crate::volumes::{Followed, Seat};
use crate::{Installation, Report};

/// Returns, by Node name, the index of the report entry that says why that Node cannot attach disks.
pub(super) fn check<'c>(
    input: &'c DoctorInput,
    installed: &[Installation<'_>],
    followed: &[Followed<'_>],
    report: &mut Report,
) -> HashMap<&'c str, usize> {
    let mut obstacles = HashMap::new();
    let csi_nodes: HashMap<_, _> = input.snapshot.csi_nodes.iter().map(|one| (&*one.name, one)).collect();
    let (seats, by_node) = (input.seats(), volumes_by_node(input, followed));
    for driver in input.drivers_in_use() {
        let registered = csi_nodes.values().filter(|one| one.registration(driver).is_some()).count();
        match input.snapshot.csi_nodes.unread() {
            Some(why) => report.skip("where the CSI driver is registered", why.explain("csinodes")),
            None => {
                report.checked.push(format!("{driver}: it is registered on {}", counted(registered, "Node")))
            }
        }
        let plugins: Vec<_> = installed.iter().filter(|one| one.is_node_plugin_of(input, driver)).collect();
        let fits = |node| {
            plugins.iter().filter_map(|one| one.workload).any(|set| set.placement.misfits(node).is_empty())
        };
        let fits_some_node = input.world.cluster.nodes().any(fits);
        for node in input.world.cluster.nodes().filter(|node| may_serve(input, driver, node)) {
            let (seat, own) =
                (seats.get(&*node.name).copied(), by_node.get(&*node.name).map_or(&[][..], Vec::as_slice));
            let lacks_driver =
                csi_nodes.get(&*node.name).is_some_and(|one| one.registration(driver).is_none());
            let is_needed =
                own.iter().any(|one| one.source.driver == driver) || (registered == 0 && !fits_some_node);
            let found = if lacks_driver {
                Vec::from_iter(unregistered(input, driver, node, &plugins, is_needed, report))
            } else {
                seat.into_iter().flat_map(|seat| unfit(node, seat)).map(|finding| (finding, None)).collect()
            };
            for (finding, cause) in found {
                let at = report.add(Some(node.into()), finding, cause);
                obstacles.entry(&*node.name).or_insert(at);
            }
            if let Some(note) = pinned(node, seat, own) {
                report.add(Some(node.into()), note, None);
            }
        }
    }
    obstacles
}

/// The volumes that are attached to each Node, in Kubernetes' view or in the cloud's.
pub(crate) fn volumes_by_node<'a, 'c>(
    input: &'a DoctorInput,
    followed: &'a [Followed<'c>],
) -> HashMap<&'a str, Vec<&'a Followed<'c>>> {
    let names: HashMap<_, _> =
        input.seats().into_iter().map(|(name, seat)| ((seat.account, seat.instance), name)).collect();
    let mut by_node = HashMap::<_, Vec<_>>::new();
    for one in followed {
        let holding =
            one.holders().iter().filter_map(|holder| names.get(&(one.disk?.0, &*holder.instance)).copied());
        let mut nodes: Vec<&str> =
            one.attachments.iter().map(|attachment| &*attachment.node).chain(holding).collect();
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            by_node.entry(node).or_default().push(one);
        }
    }
    by_node
}

pub(crate) fn csi_node<'c>(input: &'c DoctorInput, node: &Node) -> Option<&'c CsiNode> {
    input.snapshot.csi_nodes.iter().find(|one| one.name == node.name)
}

/// A Node with another cloud's provider ID has no use for the driver.
fn may_serve(input: &DoctorInput, driver: &str, node: &Node) -> bool {
    let is_unbound = (node.provider_id.is_none() || node.built_in_provider().is_some())
        && input.finds_nodes_by_name(driver);
    !node.deleting && (is_unbound || input.cloud_of(node).is_some_and(|cloud| cloud.csi_driver == driver))
}

/// Reports a Node on which the driver is not registered. If the plugin's DaemonSet excludes the Node, that is taken
/// as intended, unless `is_needed`.
fn unregistered(
    input: &DoctorInput,
    driver: &str,
    node: &Node,
    plugins: &[&Installation<'_>],
    is_needed: bool,
    report: &Report,
) -> Option<(Finding, Option<usize>)> {
    if input.is_new(node.created) || node.readiness != Readiness::Ready {
        return None;
    }
    let message =
        format!("the CSI driver is not registered on Node {}, so no volume can be attached there", node.name);
    let because = |cause: String, fix: &str| Diagnosis::new("cause", cause, fix);
    let pod = plugins.iter().flat_map(|one| &one.pods).find(|pod| pod.node.as_ref() == Some(&node.name));
    let misfits = plugins.iter().filter_map(|one| Some((*one, one.workload?.placement.misfits(node))));
    let closest = misfits.min_by_key(|(_, misfits)| misfits.len());
    let region = Topology::Region.keys()[0];
    let diagnosis = match (pod, closest) {
        (Some(pod), _) if containers::is_starting(input, pod) => return None,
        (Some(_), _) if node.label(region).is_none() && input.finds_nodes_by_name(driver) => {
            let cause = format!("its node plugin needs the label {region}, which the Node lacks");
            let fix = "let a cloud controller label the Node, or add its region and zone by hand";
            return Some((
                because(cause, fix).finding(Code::DriverNotRegistered, message),
                report.gravest(&node.into()),
            ));
        }
        (Some(pod), _) if pod.is_running() => because(
            format!("pod {}/{} runs, but the kubelet has not accepted it", pod.namespace, pod.name),
            "set the chart's kubelet directory to this kubelet's; if it is right, delete the pod, so that it registers again",
        ),
        (Some(pod), _) => containers::of_pod(input, pod),
        (None, Some((plugin, misfits))) if misfits.is_empty() && input.snapshot.pods.is_known() => {
            containers::of_podless(input, plugin)
        }
        (None, _) if !is_needed => return None,
        (None, Some((plugin, misfits))) if !misfits.is_empty() => because(
            format!("{} leaves the Node out: {}", plugin.object, abridged(misfits)),
            "change the DaemonSet's selector or tolerations, or keep pods with volumes off the Node",
        ),
        (None, None) if input.snapshot.has_every("DaemonSet", &input.snapshot.daemon_sets) => {
            because("no DaemonSet runs its node plugin".to_owned(), "install the driver's node plugin")
        }
        (None, _) => because(
            "its pods were not seen".to_owned(),
            "install the driver's node plugin, or repair its pod on that Node",
        ),
    };
    Some((diagnosis.finding(Code::DriverNotRegistered, message).with("driver", driver), None))
}

fn unfit<'a>(node: &'a Node, seat: Seat<'a>) -> impl Iterator<Item = Finding> {
    seat.survey.obstacles.get(seat.instance).into_iter().flatten().map(move |obstacle| {
        let message = format!("the instance of Node {} is not set up for volumes", node.name);
        Finding::new(Code::InstanceUnfitForDisks, message, &obstacle.fix).with("cause", &obstacle.cause)
    })
}

fn pinned(node: &Node, seat: Option<Seat<'_>>, own: &[&Followed<'_>]) -> Option<Finding> {
    let pinning: Vec<_> = own.iter().filter(|one| one.pins(node, seat)).collect();
    let note = Finding::new(
        Code::MigrationBlocked,
        format!("the instance of Node {} cannot migrate while it has disks on local storage", node.name),
        "before a migration, drain the Node; those volumes then stay behind, unless they are moved or replicated",
    );
    let note = note.with("claims", abridged(pinning.iter().map(|one| one.object().key())));
    let is_sure = seat.is_some_and(|seat| seat.was_read());
    (!pinning.is_empty())
        .then(|| if is_sure { note } else { note.with("source", "their volume handles name a host") })
}
