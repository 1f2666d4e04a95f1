//! Whether exactly one cloud controller is at work.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kubemoor_core::controllers::Controller;
use kubemoor_core::{Code, Finding, Fix, Severity, abridged};

use super::containers;
use crate::input::{DoctorInput, KnownCloud};
use crate::object::counted;
use crate::snapshot::Lease;
use crate::{Installation, Report};

/// The Leases that the Go controllers' charts and Kubemoor's take.
const USUAL_LEASES: [&str; 3] = ["cloud-controller-manager", "cloud-controller-manager-proxmox", "kubemoor"];
/// How far the clocks of two machines may differ.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(15);

/// What the other checks need to know of the controller.
pub(super) struct Control {
    pub is_running: bool,
    pub is_kubemoor: bool,
    /// The index of the report entry that says why the controller cannot do its work.
    pub fault: Option<usize>,
}

impl Control {
    /// The remedy for work that Kubemoor would do and that is not done. `otherwise` is for a cluster that it does not run in.
    pub fn remedy(&self, otherwise: impl Into<Fix>) -> Fix {
        match self.fault {
            _ if !(self.is_kubemoor && self.is_running) => otherwise.into(),
            Some(_) => "repair the controller, which then does this by itself".into(),
            None => Fix::command(
                "Kubemoor runs, and does this within a period; if it does not, its config or flags differ from those given here, so run: ",
                super::ASK_THE_CLOUD,
            ),
        }
    }
}

/// A running controller: an installation, or the holder of a Lease that no known installation uses.
struct RunningController<'a> {
    title: String,
    installation: Option<&'a Installation<'a>>,
}

pub(super) fn check(input: &DoctorInput, installed: &[Installation<'_>], report: &mut Report) -> Control {
    let controllers: Vec<_> =
        installed.iter().filter(|one| one.provider().or(one.config()).is_some()).collect();
    let is_ours = |one: &&Installation<'_>| one.config().is_some() || !input.clouds_served_by(one).is_empty();
    let (ours, others): (Vec<_>, Vec<_>) = controllers.iter().copied().partition(is_ours);
    let leases = Leases::of(input, &controllers);
    let runners = runners(&ours, &others, &leases);

    let is_running = !runners.is_empty();
    let is_kubemoor = match runners.iter().find_map(|runner| runner.installation) {
        Some(installation) => installation.is_kubemoor(),
        None => input.world.cluster.nodes().any(|node| node.condition.is_some()),
    };
    let mut control = Control { is_running, is_kubemoor, fault: None };
    if is_running {
        report
            .checked
            .push(format!("the controller runs: {}", abridged(runners.iter().map(|one| &one.title))));
        if let Some(finding) = duplicates(input, &runners) {
            report.add(None, finding, None);
        }
    }
    let is_served = |one: &Installation<'_>| {
        runners.iter().any(|runner| {
            runner.installation.is_none_or(|other| {
                other.provider() == one.provider() || !common_clouds(input, one, other).is_empty()
            })
        })
    };
    let mut reported = BTreeSet::new();
    for installation in ours.iter().filter(|one| !is_served(one) && reported.insert(one.provider())) {
        let message = format!("the cloud controller, {}, does not run", installation.object);
        let Some((finding, cause)) =
            containers::down(input, installation, Code::ControllerDown, message, report)
        else {
            report.skip("whether a controller runs", format!("{} is just starting", installation.object));
            continue;
        };
        let finding = if installation.running() > 0 { leaseless(input, installation) } else { finding };
        let cause = cause.or_else(|| fatal_config(input, installation));
        let at = report.add(Some(installation.object.clone()), finding, cause);
        control.fault.get_or_insert(at);
    }
    let has_built_in = input.world.cluster.nodes().any(|node| node.built_in_provider().is_some());
    if let Some(other) = others.iter().find(|one| one.running() > 0) {
        control.is_running = true;
        if ours.is_empty() && !is_running {
            report.skip("the controller", format!("{} runs, and is none that Kubemoor knows", other.object));
        }
    }
    if ours.is_empty() && !control.is_running && !has_built_in {
        control.fault = absent(input, &leases, report);
    }
    control
}

struct Leases<'a> {
    all: Vec<&'a Lease>,
    taken_at: Timestamp,
}

impl<'a> Leases<'a> {
    fn of(input: &'a DoctorInput, controllers: &[&Installation<'_>]) -> Self {
        let matters = |lease: &&Lease| {
            USUAL_LEASES.contains(&&*lease.name) || controllers.iter().any(|one| takes(one, lease))
        };
        let all = input.snapshot.leases.iter().filter(matters).collect();
        Self { all, taken_at: input.lease_time }
    }

    fn held(&self) -> impl Iterator<Item = &'a Lease> {
        self.all.iter().copied().filter(|lease| is_held(lease, self.taken_at))
    }
}

pub(super) fn is_held(lease: &Lease, now: Timestamp) -> bool {
    let life = SignedDuration::from_secs(lease.seconds.into()) + CLOCK_SLACK;
    !lease.holder.is_empty() && now.duration_since(lease.renewed) <= life
}

fn takes(installation: &Installation<'_>, lease: &Lease) -> bool {
    installation.lease() == Some((&lease.namespace, &lease.name))
}

fn runners<'a>(
    ours: &[&'a Installation<'a>],
    others: &[&Installation<'_>],
    leases: &Leases<'_>,
) -> Vec<RunningController<'a>> {
    let has_lapsed = |one: &Installation<'_>| {
        leases.all.iter().any(|lease| takes(one, lease)) && !leases.held().any(|lease| takes(one, lease))
    };
    let running: Vec<_> = ours.iter().copied().filter(|one| one.running() > 0 && !has_lapsed(one)).collect();
    let is_unexplained = |lease: &&Lease| !running.iter().chain(others).any(|one| takes(one, lease));
    let holders = leases.held().filter(is_unexplained).map(|lease| {
        // A holder calls itself `<host name>_<UUID>`.
        let host = lease.holder.split('_').next().unwrap_or_default();
        RunningController {
            title: format!("Lease {}/{} is held by {host}", lease.namespace, lease.name),
            installation: None,
        }
    });
    let installations = running
        .iter()
        .map(|&one| RunningController { title: one.object.to_string(), installation: Some(one) });
    installations.chain(holders).collect()
}

fn duplicates(input: &DoctorInput, runners: &[RunningController<'_>]) -> Option<Finding> {
    let clouds: BTreeSet<_> =
        input.world.cluster.nodes().filter_map(|node| Some(input.cloud_of(node)?.names)).collect();
    let collide =
        |a: &RunningController<'_>, b: &RunningController<'_>| match (a.installation, b.installation) {
            (Some(a), Some(b)) => do_the_same(input, a, b) && (a.lease().is_none() || a.lease() != b.lease()),
            (Some(one), None) | (None, Some(one)) => clouds.len() <= 1 && one.runs(Controller::Node),
            (None, None) => clouds.len() <= 1,
        };
    let is_doubled = |one: &Installation<'_>| {
        // In a rolling update, the new pod runs beside the old for a moment.
        let new = one.pods.iter().filter(|pod| pod.is_running() && input.is_new(pod.created)).count();
        // Kubemoor's own pods take turns even with leader election off.
        one.lease().is_none() && !one.is_kubemoor() && one.running() > 1 + new
    };
    let involved = runners.iter().enumerate().filter(|&(at, runner)| {
        runner.installation.is_some_and(is_doubled)
            || runners.iter().enumerate().any(|(other_at, other)| other_at != at && collide(runner, other))
    });
    let finding = Finding::new(
        Code::ControllerDuplicated,
        "more than one cloud controller is at work, and they undo each other's changes",
        "stop all but one, or give them --leader-elect=true and the same --leader-elect-resource-name",
    );
    let finding = involved.fold(finding, |finding, (_, runner)| match runner.installation {
        None => finding.with("one", &runner.title),
        Some(one) => {
            let lease = one
                .lease()
                .map_or("no Lease".to_owned(), |(namespace, name)| format!("Lease {namespace}/{name}"));
            finding
                .with("one", format!("{}, with {} and {lease}", runner.title, counted(one.running(), "pod")))
        }
    });
    (!finding.evidence.is_empty()).then_some(finding)
}

fn common_clouds(
    input: &DoctorInput,
    a: &Installation<'_>,
    b: &Installation<'_>,
) -> Vec<&'static KnownCloud> {
    let (mut of_a, of_b) = (input.clouds_served_by(a), input.clouds_served_by(b));
    of_a.retain(|cloud| of_b.iter().any(|other| other.names == cloud.names));
    of_a
}

fn do_the_same(input: &DoctorInput, a: &Installation<'_>, b: &Installation<'_>) -> bool {
    let clouds = common_clouds(input, a, b);
    if clouds.is_empty() {
        return false;
    }
    let both = |controller| a.runs(controller) && b.runs(controller);
    let [class_a, class_b] = [a, b].map(|one| one.program.container.flag("load-balancer-class"));
    both(Controller::Node)
        || both(Controller::NodeLifecycle)
        || (clouds.iter().any(|cloud| cloud.has_network)
            && (both(Controller::Route) || (both(Controller::Service) && class_a == class_b)))
}

/// The entry for a fault in the configuration, if the controller crashes, as a Go controller does on such a fault.
fn fatal_config(input: &DoctorInput, installation: &Installation<'_>) -> Option<usize> {
    let is_fatal = |finding: &Finding| {
        [Code::ConfigInvalid, Code::CloudUnauthorized, Code::CloudTlsFailed, Code::CloudMisconfigured]
            .contains(&finding.code)
    };
    input
        .findings
        .iter()
        .position(is_fatal)
        .filter(|_| installation.pods.iter().any(|pod| pod.state() == "CrashLoopBackOff"))
}

/// The Finding for a controller whose pod is Running while no one holds its Lease. It cannot reach the API server, or
/// its Node is dead.
fn leaseless(input: &DoctorInput, installation: &Installation<'_>) -> Finding {
    let object = &installation.object;
    let mut nodes = installation.pods.iter().filter_map(|pod| input.world.cluster.node(pod.node.as_ref()?));
    let fix = match nodes.find(|node| !node.is_ready()) {
        Some(node) => {
            format!("bring back Node {}, which has its pod, or run a second replica on another", node.name)
                .into()
        }
        None => Fix::command(
            "let it reach the API server and update its Lease: before the network plugin runs, it needs hostNetwork and \
             KUBERNETES_SERVICE_HOST; its log is in: ",
            object.kubectl("logs"),
        ),
    };
    Finding::new(Code::ControllerDown, format!("the cloud controller, {object}, does no work"), fix)
        .with("Lease", "no one holds it, though a pod is Running")
}

/// Handles a cluster in which no controller is found. One may run elsewhere with no Lease, so this is a Finding only
/// if the pods of kube-system are visible, or something shows that work is left undone.
fn absent(input: &DoctorInput, leases: &Leases<'_>, report: &mut Report) -> Option<usize> {
    let snapshot = &input.snapshot;
    let sees_system = snapshot.pods.iter().any(|pod| pod.namespace == "kube-system");
    let is_needed = input.world.cluster.nodes().any(|node| node.is_uninitialized());
    let hidden = (snapshot.pods.unread().map(|why| why.explain("pods"))).or_else(|| {
        Some(snapshot.leases.unread()?.explain("leases")).filter(|_| !(sees_system && is_needed))
    });
    if hidden.is_some() || !(sees_system || is_needed || !leases.all.is_empty()) {
        report.skip(
            "whether a controller runs",
            hidden.unwrap_or_else(|| "it has no pod and no Lease here".to_owned()),
        );
        return None;
    }
    let fix = "install Kubemoor, or start the controller that was there";
    let mut finding =
        Finding::new(Code::ControllerDown, "no cloud controller runs", fix).with("pods", "none is one");
    for lease in &leases.all {
        let state = if lease.holder.is_empty() { "was released" } else { "has expired" };
        finding = finding.with("Lease", format!("{}/{} {state}", lease.namespace, lease.name));
    }
    Some(report.add(None, finding.at(if is_needed { Severity::Error } else { Severity::Warning }), None))
}
