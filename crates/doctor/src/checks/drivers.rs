//! Whether each Node can attach volumes, and whether its volumes pin it to a host.

use std::collections::HashMap;

use crate::snapshot::CsiNode;
use kubemoor_core::Fix;
use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, Finding, abridged, shell_word};

use crate::input::DoctorInput;
use crate::object::counted;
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
        for node in input.world.cluster.nodes().filter(|node| may_serve(input, driver, node)) {
            let (seat, own) =
                (seats.get(&*node.name).copied(), by_node.get(&*node.name).map_or(&[][..], Vec::as_slice));
            let lacks_driver =
                csi_nodes.get(&*node.name).is_some_and(|one| one.registration(driver).is_none());
            let is_needed = !own.is_empty() || registered == 0;
            let found = if lacks_driver {
                Vec::from_iter(unregistered(input, node, &plugins, is_needed, report))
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
    let is_unbound = node.provider_id.is_none() || node.built_in_provider().is_some();
    !node.deleting
        && (is_unbound || input.cloud_of(node).is_some_and(|cloud| cloud.csi_driver == Some(driver)))
}

/// Reports a Node on which the driver is not registered. If the plugin's DaemonSet excludes the Node, that is taken
/// as intended, unless `is_needed`.
fn unregistered(
    input: &DoctorInput,
    node: &Node,
    plugins: &[&Installation<'_>],
    is_needed: bool,
    report: &Report,
) -> Option<(Finding, Option<usize>)> {
    if input.is_new(node.created) || node.readiness != Readiness::Ready {
        return None;
    }
    let finding = |cause: String, fix: Fix| {
        let message = format!(
            "the CSI driver is not registered on Node {}, so no volume can be attached there",
            node.name
        );
        Finding::new(Code::DriverNotRegistered, message, fix).with("cause", cause)
    };
    let pod = plugins.iter().flat_map(|one| &one.pods).find(|pod| pod.node.as_ref() == Some(&node.name));
    let misfits = plugins.iter().filter_map(|one| Some((&one.object, one.workload?.placement.misfits(node))));
    let closest = misfits.min_by_key(|(_, misfits)| misfits.len());
    let region = Topology::Region.keys()[0];
    let plain = match (pod, closest) {
        (Some(pod), _) if input.is_new(pod.created) => return None,
        (Some(_), _) if node.label(region).is_none() => {
            let cause = format!("its node plugin needs the label {region}, which the Node lacks");
            let fix = "let a cloud controller label the Node, or add its region and zone by hand";
            return Some((finding(cause, fix.into()), report.gravest(&node.into())));
        }
        (Some(pod), _) if pod.is_running() => finding(
            format!("pod {}/{} runs, but the kubelet has not accepted it", pod.namespace, pod.name),
            "read the log of its registrar; the chart's kubeletDir must be this kubelet's directory".into(),
        ),
        (Some(pod), _) => finding(
            format!("pod {}/{} is {}", pod.namespace, pod.name, pod.trouble.as_ref().unwrap_or(&pod.phase)),
            Fix::command(
                "to see why, run: ",
                format!("kubectl -n {} describe pod {}", shell_word(&pod.namespace), shell_word(&pod.name)),
            ),
        ),
        (None, Some((set, misfits))) if misfits.is_empty() && input.snapshot.pods.is_known() => finding(
            format!("{set} fits the Node, but has no pod on it"),
            Fix::command(
                "pod security may refuse it; run: ",
                format!(
                    "kubectl -n {} describe daemonset {}",
                    shell_word(&set.namespace),
                    shell_word(&set.name)
                ),
            ),
        ),
        (None, _) if !is_needed => return None,
        (None, Some((set, misfits))) if !misfits.is_empty() => finding(
            format!("{set} leaves the Node out: {}", abridged(misfits)),
            "change the DaemonSet's selector or tolerations, or keep pods with volumes off the Node".into(),
        ),
        (None, None) if input.snapshot.is_live && input.snapshot.daemon_sets.is_known() => {
            finding("no DaemonSet runs its node plugin".to_owned(), "install the driver's node plugin".into())
        }
        (None, _) => {
            finding("its pods were not seen".to_owned(), "look at the node plugin's pod on that Node".into())
        }
    };
    Some((plain, None))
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
