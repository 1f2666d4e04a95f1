//! Whether each cloud's CSI driver is installed whole, and once.

use std::collections::HashMap;

use kubemoor_core::{Code, Finding};

use super::containers;
use crate::input::DoctorInput;
use crate::object::counted;
use crate::{Installation, Object, Report};

/// By driver, the index of the report entry that says why its controller does no work.
pub(super) type DriverFaults = HashMap<&'static str, usize>;

pub(super) fn check(
    input: &DoctorInput,
    installed: &[Installation<'_>],
    report: &mut Report,
) -> DriverFaults {
    let mut faults = DriverFaults::new();
    for driver in input.clouds.iter().map(|cloud| cloud.csi_driver) {
        let controllers: Vec<_> =
            installed.iter().filter(|one| one.is_controller_of(input, driver)).collect();
        let running: Vec<_> = controllers.iter().copied().filter(|one| one.running() > 0).collect();
        match (&running[..], controllers.first()) {
            ([], Some(controller)) => {
                faults.extend(down(input, controller, driver, report).map(|at| (driver, at)))
            }
            ([_, _, ..], _) => _ = report.add(None, duplicated(driver, &running), None),
            _ => {}
        }
        let drivers = &input.snapshot.csi_drivers;
        let is_installed =
            installed.iter().any(|one| one.is_part_of(input, driver) && !one.is_switched_off());
        if is_installed && drivers.is_known() && drivers.iter().all(|one| one.name != driver) {
            let finding = Finding::new(
                Code::DriverObjectMissing,
                format!("the driver runs, but CSIDriver {driver} does not exist"),
                "apply the driver's chart or manifest again; removing an old Helm release deletes the objects that it shared",
            );
            let effect = "the scheduler ignores published capacity, and the kubelet may not apply fsGroup";
            report.add(Some(Object::new("CSIDriver", "", driver)), finding.with("effect", effect), None);
        }
    }
    faults
}

fn down(
    input: &DoctorInput,
    controller: &Installation<'_>,
    driver: &str,
    report: &mut Report,
) -> Option<usize> {
    let object = &controller.object;
    if controller.is_switched_off() && !input.drivers_in_use().contains(&driver) {
        return None;
    }
    let message = format!("the controller of {driver}, {object}, does not run");
    let (finding, cause) = containers::down(input, controller, Code::DriverDown, message, report)?;
    Some(report.add(Some(object.clone()), finding, cause))
}

fn duplicated(driver: &str, running: &[&Installation<'_>]) -> Finding {
    let message = format!(
        "{} of {driver} run, and can attach one disk to two Nodes",
        counted(running.len(), "controller")
    );
    let finding =
        Finding::new(Code::DriverDuplicated, message, "keep one, and stop each other with its command above");
    running.iter().fold(finding, |finding, one| {
        let stop = if one.workload.is_some() {
            one.object.kubectl("scale") + " --replicas=0"
        } else {
            one.object.kubectl("delete")
        };
        finding.with_command("one", &format!("{}; to stop it, run: ", one.object), &stop)
    })
}
