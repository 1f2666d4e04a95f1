//! The cloud controllers and CSI drivers that are installed in the cluster.

use std::collections::BTreeMap;

use crate::snapshot::{Pod, Program, Snapshot, Variable, Workload};
use kubemoor_core::controllers::{Controller, Controllers};
use kubemoor_core::parse_bool;

use crate::input::KnownCloud;
use crate::{DoctorInput, Object};

/// A workload with its pods, or a pod that stands alone.
pub struct Installation<'s> {
    pub object: Object,
    pub program: &'s Program,
    pub(crate) workload: Option<&'s Workload>,
    pub(crate) pods: Vec<&'s Pod>,
}

impl<'s> Installation<'s> {
    /// Those that run come first.
    pub fn all(snapshot: &'s Snapshot) -> Vec<Self> {
        let mut found = BTreeMap::new();
        for workload in snapshot.workloads() {
            let Some(program) = workload.program.as_deref() else { continue };
            let object = Object::from(workload);
            found
                .insert(object.clone(), Self { object, program, workload: Some(workload), pods: Vec::new() });
        }
        for pod in snapshot.pods.iter() {
            let Some(program) = pod.program.as_deref() else { continue };
            // The owner of a static pod is its Node.
            let owner = pod.owner.as_ref().filter(|owner| owner.kind != "Node");
            let object = owner
                .map_or_else(|| pod.into(), |owner| Object::new(&owner.kind, &pod.namespace, &owner.name));
            let alone = || Self { object: object.clone(), program, workload: None, pods: Vec::new() };
            found.entry(object.clone()).or_insert_with(alone).pods.push(pod);
        }
        let mut found: Vec<_> = found.into_values().filter(|one| !one.serves_another_cluster()).collect();
        found.sort_by_key(|one| {
            (one.running() == 0, one.is_switched_off(), one.object.namespace != "kube-system")
        });
        found
    }

    /// Whether it is configured for another cluster, as when a management cluster hosts its tenants' controllers.
    fn serves_another_cluster(&self) -> bool {
        self.object.namespace != "kube-system" && self.program.container.flag("kubeconfig").is_some()
    }

    /// A cloud controller's `--cloud-provider`.
    pub fn provider(&self) -> Option<&'s str> {
        self.program.container.flag("cloud-provider").filter(|_| self.program.is_cloud_controller)
    }

    /// Kubemoor's `--config`, which stands in place of a provider.
    pub fn config(&self) -> Option<&'s str> {
        self.program.container.flag("config").filter(|_| self.program.is_cloud_controller)
    }

    pub(crate) fn is_kubemoor(&self) -> bool {
        self.program.container.image.contains("kubemoor") || self.config().is_some()
    }

    pub(crate) fn is_part_of(&self, input: &DoctorInput, driver: &str) -> bool {
        input.cloud_of_driver(driver).is_some_and(|cloud| self.is_driver_for(cloud))
    }

    pub fn is_controller_for(&self, cloud: &KnownCloud) -> bool {
        self.object.kind != "DaemonSet" && self.is_driver_for(cloud)
    }

    /// Whether it is a part of the cloud's CSI driver. A Go driver's image is named after its cloud. Kubemoor goes by
    /// its command line, which may still be a Go driver's.
    fn is_driver_for(&self, cloud: &KnownCloud) -> bool {
        let container = &self.program.container;
        let is_its = if self.is_kubemoor() {
            cloud
                .names
                .contains(&container.flag("cloud-provider").unwrap_or_else(|| container.implied_csi_cloud()))
        } else {
            container.image.contains(cloud.csi_image)
        };
        is_its && !self.program.is_cloud_controller
    }

    pub(crate) fn is_node_plugin_of(&self, input: &DoctorInput, driver: &str) -> bool {
        self.object.kind == "DaemonSet" && self.is_part_of(input, driver)
    }

    pub(crate) fn is_controller_of(&self, input: &DoctorInput, driver: &str) -> bool {
        self.object.kind != "DaemonSet" && self.is_part_of(input, driver)
    }

    pub(crate) fn is_switched_off(&self) -> bool {
        self.workload.is_some_and(|workload| workload.replicas == Some(0))
    }

    pub(crate) fn running(&self) -> usize {
        match self.workload.filter(|_| self.pods.is_empty()) {
            Some(workload) => workload.ready as usize,
            None => self.pods.iter().filter(|pod| pod.is_running()).count(),
        }
    }

    pub(crate) fn switch(&self, flag: &str) -> Option<bool> {
        self.program.container.flag(flag).and_then(parse_bool)
    }

    pub(crate) fn is_set_to_false(&self, variable: &str) -> bool {
        self.program.container.variables.iter().any(|one| {
            matches!(one, Variable::Literal { name, value } if name == variable && parse_bool(value) == Some(false))
        })
    }

    /// The namespace and name of its Lease. `None` if it takes none.
    pub(crate) fn lease(&self) -> Option<(&'s str, &'s str)> {
        let flag = |name| self.program.container.flag(name);
        self.switch("leader-elect").unwrap_or(true).then(|| {
            (
                flag("leader-elect-resource-namespace").unwrap_or("kube-system"),
                flag("leader-elect-resource-name").unwrap_or("cloud-controller-manager"),
            )
        })
    }

    pub(crate) fn runs(&self, controller: Controller) -> bool {
        let list = self.program.container.flag_values("controllers").collect::<Vec<_>>().join(",");
        let is_listed =
            list.is_empty() || list.parse::<Controllers>().is_ok_and(|all| all.includes(controller));
        is_listed
            && (controller != Controller::Route || self.switch("configure-cloud-routes").unwrap_or(true))
    }
}
