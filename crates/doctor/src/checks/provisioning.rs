//! Claims that wait for a volume or a larger one, and volumes that wait to be deleted, with any CSI driver.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use kubemoor_core::cluster::Node;
use kubemoor_core::{Code, Finding, abridged};

use super::driver_parts::DriverFaults;
use super::remedies::for_driver;
use super::storage::capacities;
use crate::input::DoctorInput;
use crate::snapshot::{Claim, Event, StorageClass, Unread};
use crate::{Installation, Object, Report};

/// A Finding, with the index of the entry that causes it.
type Caused = (Finding, Option<usize>);

pub(super) struct Provisioning<'a> {
    pub input: &'a DoctorInput,
    pub installed: &'a [Installation<'a>],
    pub faults: &'a DriverFaults,
    /// By Node name, the index of the report entry that says why that Node cannot attach disks.
    pub obstacles: &'a HashMap<&'a str, usize>,
    /// Set for `explain`, which does not wait for a young claim to become overdue.
    pub is_asked: bool,
}

impl Provisioning<'_> {
    pub fn check(&self, report: &mut Report) {
        let Self { input, .. } = self;
        let waiting = input.snapshot.pods.iter().filter(|pod| pod.placement.is_some());
        let wanted: HashSet<_> =
            waiting.flat_map(|pod| pod.claims.iter().map(|name| (&pod.namespace, name))).collect();
        for claim in input.snapshot.claims.iter().filter(|claim| !claim.is_deleting) {
            let object = Object::from(claim);
            let found = if claim.volume.is_some() {
                resize(input, claim).map(|finding| (finding, None))
            } else if report.gravest(&object).is_none() && (self.is_asked || !input.is_new(claim.created)) {
                self.unbound(claim, wanted.contains(&(&claim.namespace, &claim.name)), report)
            } else {
                None
            };
            if let Some((finding, cause)) = found {
                report.add(Some(object), finding, cause);
            }
        }
        lost_classes(input, report);
        undeleted(input, report);
    }

    fn unbound(&self, claim: &Claim, has_waiting_pod: bool, report: &Report) -> Option<Caused> {
        let (input, object) = (self.input, Object::from(claim));
        let pending = |what: String, fix: &str| {
            Finding::new(Code::ClaimPending, format!("{object} waits for {what}"), fix)
        };
        let classes = || abridged(input.snapshot.classes.iter().map(|class| &class.name));
        let class = match claim.class.as_ref().filter(|_| input.snapshot.classes.is_known()) {
            Some(name) => match input.snapshot.class(name) {
                Some(class) => class,
                None => {
                    let fix = "create the class, or make the claim anew with one that exists";
                    return Some((
                        pending(format!("StorageClass {name}, which does not exist"), fix)
                            .with("classes", classes()),
                        None,
                    ));
                }
            },
            None if claim.class.is_none()
                && input.snapshot.classes.is_known()
                && !input.is_new(claim.created) =>
            {
                let fix = if input.snapshot.classes.iter().any(|class| class.is_default) {
                    "create a PersistentVolume that fits, or make the claim anew with a storageClassName"
                } else {
                    "annotate a class with storageclass.kubernetes.io/is-default-class=true, or make the claim anew with a storageClassName"
                };
                return Some((
                    pending("a volume, and names no StorageClass".to_owned(), fix).with("classes", classes()),
                    None,
                ));
            }
            None => return None,
        };

        let driver = &*class.provisioner;
        let is_requested = !class.waits_for_pod || claim.selected_node.is_some();
        let of_class = || format!("a volume of StorageClass {}", class.name);
        let fault = self.faults.get(driver).copied();
        let failure = latest(input, &object, claim.created, "ProvisioningFailed").filter(|_| fault.is_none());
        if !(is_requested || has_waiting_pod || failure.is_some()) {
            return None;
        }
        if let Some(missing) = self.missing_driver(claim, class, report) {
            return Some(missing);
        }
        if let Some(event) = failure {
            let fix = for_driver(&event.message);
            return Some((
                pending(of_class(), fix).with("the driver", &event.message),
                report.gravest(&class.into()),
            ));
        }
        let obstacle = claim.selected_node.as_ref().and_then(|node| self.obstacles.get(&**node).copied());
        if let Some(cause) = fault.or(obstacle) {
            return Some((pending(of_class(), "repair its cause"), Some(cause)));
        }
        let fix = self.for_silent_controller(driver);
        if !is_requested {
            let tracks_capacity =
                input.snapshot.csi_drivers.iter().any(|one| one.name == driver && one.tracks_capacity);
            let cause = "the driver publishes no capacity for the class, so the scheduler finds no Node";
            let fix = format!(
                "{fix}; its provisioner needs --enable-capacity, unless the CSIDriver's storageCapacity is false"
            );
            return (tracks_capacity && is_known_in_full(input) && capacities(input, class).is_empty()).then(
                || {
                    let mistaken = |node: &Node| report.find(&node.into(), Code::DriverMistakesNode);
                    (
                        pending(of_class(), &fix).with("cause", cause),
                        input.world.cluster.nodes().find_map(mistaken),
                    )
                },
            );
        }
        // A claim of a class without a provisioner waits for a volume that a person makes.
        (!input.is_new(claim.created) && driver != "kubernetes.io/no-provisioner")
            .then(|| (pending(of_class(), &fix).with("the driver", "it has not answered"), None))
    }

    /// A provisioner with a slash in its name is no CSI driver, and has no part on the Nodes.
    fn missing_driver(&self, claim: &Claim, class: &StorageClass, report: &Report) -> Option<Caused> {
        let (snapshot, driver) = (&self.input.snapshot, &*class.provisioner);
        let is_registered = snapshot.csi_nodes.iter().any(|node| node.registration(driver).is_some());
        if driver.contains('/') || is_registered || !snapshot.csi_nodes.is_known() {
            return None;
        }
        let is_installed = snapshot.csi_drivers.iter().any(|one| one.name == driver)
            || self.installed.iter().any(|one| one.is_part_of(self.input, driver));
        let (state, fix) = if is_installed {
            ("runs on no Node", "run its node plugin on the Nodes: its DaemonSet must tolerate their taints, and match their labels".to_owned())
        } else {
            (
                "is not installed",
                format!("install {driver}, or make the claim anew with a class whose driver is installed"),
            )
        };
        let message = format!("{} waits for the CSI driver {driver}, which {state}", Object::from(claim));
        let finding = Finding::new(Code::DriverMissing, message, fix).with("StorageClass", &class.name);
        let on_node = |node: &str| report.find(&Object::new("Node", "", node), Code::DriverNotRegistered);
        let mut nodes = claim
            .selected_node
            .iter()
            .map(String::as_str)
            .chain(self.input.world.cluster.nodes().map(|node| &*node.name));
        let is_known = is_installed && self.input.cloud_of_driver(driver).is_some();
        Some((finding.with("CSINodes", "none lists it"), nodes.find_map(on_node).filter(|_| is_known)))
    }

    fn for_silent_controller(&self, driver: &str) -> String {
        let controller = self.installed.iter().find(|one| one.is_controller_of(self.input, driver));
        match controller {
            Some(one) => format!("restart {}, and check that its provisioner holds its Lease", one.object),
            None => format!("install or start the controller of {driver}"),
        }
    }
}

/// A dump has no CSIStorageCapacity both if none was asked for and if there is none. The dump command asks for them
/// together with CSIDrivers.
fn is_known_in_full(input: &DoctorInput) -> bool {
    matches!(input.snapshot.capacities.unread(), None | Some(Unread::NotDumped))
}

fn latest<'a>(
    input: &'a DoctorInput,
    object: &Object,
    created: Timestamp,
    reason: &str,
) -> Option<&'a Event> {
    input.warnings(object, created).find(|event| event.reason == reason)
}

fn resize(input: &DoctorInput, claim: &Claim) -> Option<Finding> {
    let object = Object::from(claim);
    let event = latest(input, &object, claim.created, "VolumeResizeFailed")
        .filter(|_| claim.size != claim.capacity)?;
    let fix = for_driver(&event.message);
    let message = format!("{object} asks for {}, and its volume stays at {}", claim.size, claim.capacity);
    Some(Finding::new(Code::VolumeResizeFailed, message, fix).with("the driver", &event.message))
}

/// A volume that a person made may well name a class that never existed.
fn lost_classes(input: &DoctorInput, report: &mut Report) {
    let volumes = input
        .snapshot
        .volumes
        .iter()
        .filter(|volume| volume.csi.is_some() && volume.name.starts_with("pvc-"));
    let provisioned: HashSet<_> = volumes.map(|volume| &volume.name).collect();
    let mut by_class = BTreeMap::<_, Vec<_>>::new();
    for claim in input
        .snapshot
        .claims
        .iter()
        .filter(|claim| claim.volume.as_ref().is_some_and(|name| provisioned.contains(name)))
    {
        let is_gone =
            |name: &&String| input.snapshot.classes.is_known() && input.snapshot.class(name).is_none();
        if let Some(class) = claim.class.as_ref().filter(is_gone) {
            by_class.entry(class).or_default().push(Object::from(claim).key());
        }
    }
    for (class, claims) in by_class {
        let finding = Finding::new(
            Code::StorageClassMissing,
            format!("StorageClass {class} is gone, though claims are bound to its volumes"),
            "create it again with the same name and parameters; removing a Helm release deletes the classes that it made",
        );
        let finding = finding
            .with("claims", abridged(claims))
            .with("effect", "they cannot grow, and a StatefulSet's new claims stay Pending");
        report.add(Some(Object::new("StorageClass", "", class)), finding, None);
    }
}

fn undeleted(input: &DoctorInput, report: &mut Report) {
    for volume in input.snapshot.volumes.iter().filter(|volume| volume.is_leaving && volume.claim.is_none()) {
        let object = Object::new("PersistentVolume", "", &volume.name);
        if let Some(event) = latest(input, &object, Timestamp::UNIX_EPOCH, "VolumeFailedDelete") {
            let fix = for_driver(&event.message);
            let finding = Finding::new(
                Code::VolumeDeleteFailed,
                format!("{object} is released, and its disk is not deleted"),
                fix,
            );
            report.add(Some(object), finding.with("the driver", &event.message), None);
        }
    }
}
