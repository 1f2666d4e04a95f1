//! Nodes that are down, and the pods that they hold.

use std::collections::HashMap;

use kubemoor_core::cloud::Power;
use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::{Code, Finding, Fix, keys, nodes};

use crate::input::DoctorInput;
use crate::{Object, Report};

/// What is known of the machine of a Node whose kubelet is silent.
#[derive(Clone, Copy)]
enum Machine {
    Off,
    Running,
    Unknown,
}

/// Returns, for each Node that is down, the index of the entry that says best how to get its pods back.
pub(super) fn check<'c>(input: &'c DoctorInput, report: &mut Report) -> HashMap<&'c str, usize> {
    let mut outages = HashMap::new();
    for pod in
        input.snapshot.pods.iter().filter(|pod| pod.deadline.is_some_and(|deadline| !input.is_new(deadline)))
    {
        let node = pod.node.as_ref().and_then(|name| input.world.cluster.node(name));
        let Some(node) = node.filter(|node| node.readiness == Readiness::Silent) else { continue };
        let (object, machine) = (Object::from(pod), machine(input, node));
        let message = format!("{object} stays Terminating, as Node {} {}", node.name, machine.state());
        let mut finding = Finding::new(Code::PodStranded, message, way_out(node, machine));
        if pod.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet") {
            finding = finding.with("effect", "its StatefulSet starts no pod in its place");
        } else if !pod.claims.is_empty() {
            finding = finding.with("effect", "its volumes stay attached to that Node");
        }
        let at = report.add(Some(object), finding, None);
        outages.entry(&*node.name).or_insert(at);
    }
    for node in input.world.cluster.nodes().filter(|node| !node.deleting && !input.is_new(node.created)) {
        let (object, finding) = (Object::from(node), not_ready(input, node));
        if let Some(finding) = finding.filter(|_| !outages.contains_key(&*node.name)) {
            let at = report.gravest(&object).unwrap_or_else(|| report.add(Some(object), finding, None));
            outages.insert(&*node.name, at);
        }
    }
    outages
}

fn not_ready(input: &DoctorInput, node: &Node) -> Option<Finding> {
    if node.readiness == Readiness::Silent {
        let machine = machine(input, node);
        let message = format!("Node {} {}", node.name, machine.state());
        return Some(Finding::new(Code::NodeNotReady, message, way_out(node, machine)));
    }
    let words = node.unready_message.as_deref()?;
    let fix = if words.contains("NetworkPluginNotReady") {
        "install a network plugin, or repair its pod on that Node"
    } else {
        "repair what the kubelet names on that machine, or replace the machine"
    };
    Some(
        Finding::new(Code::NodeNotReady, format!("Node {} is not Ready", node.name), fix)
            .with("the kubelet", words),
    )
}

fn machine(input: &DoctorInput, node: &Node) -> Machine {
    match nodes::identify(&input.world, node).map(|found| found.instance.power) {
        Some(Power::Stopped) => Machine::Off,
        Some(Power::Running) => Machine::Running,
        None if node.has_taint(keys::SHUTDOWN_TAINT) => Machine::Off,
        _ => Machine::Unknown,
    }
}

impl Machine {
    fn state(self) -> &'static str {
        match self {
            Self::Off => "is switched off",
            Self::Running => "has stopped reporting, though its instance runs",
            Self::Unknown => "has stopped reporting",
        }
    }
}

/// The taint is safe only on a machine that is off: a pod that still ran there would share its volume with its successor.
fn way_out(node: &Node, machine: Machine) -> Fix {
    if node.is_declared_off() {
        return "kube-controller-manager now takes its pods away; once the machine is back, take off the out-of-service taint".into();
    }
    if node.has_taint(keys::OUT_OF_SERVICE_TAINT) {
        return "kube-controller-manager now takes its pods away, as Kubemoor has taken the Node out of service".into();
    }
    let lead = match machine {
        Machine::Off => "start it; or, to have its pods start elsewhere, run: ",
        Machine::Running => {
            "restart its kubelet, and check its way to the API server; or switch it off, and only then run: "
        }
        Machine::Unknown => "bring it back; or make sure that it is off, and only then run: ",
    };
    Fix::command(lead, node.out_of_service_command()).then("; take that taint off before it is used again")
}
