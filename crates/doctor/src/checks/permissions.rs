//! Whether RBAC lets the controller do its work. Roles are read, as asking the API server about
//! another account takes a permission that a read-only role lacks.

use crate::snapshot::{Permission, ServiceAccount};
use kubemoor_core::controllers::Controller;
use kubemoor_core::{Code, Finding, Severity, shell_word};

use crate::input::{DoctorInput, KnownCloud};
use crate::{Installation, Report};

/// Returns the index of the entry for a missing permission that stops the controller's work on Nodes.
pub(super) fn check(
    input: &DoctorInput,
    installed: &[Installation<'_>],
    report: &mut Report,
) -> Option<usize> {
    const WHAT: &str = "the controller's permissions";
    let snapshot = &input.snapshot;
    let ours = installed.iter().filter(|one| !one.is_switched_off());
    let ours = ours.map(|one| (one, input.clouds_served_by(one)));
    let ours: Vec<_> = ours.filter(|(one, clouds)| one.config().is_some() || !clouds.is_empty()).collect();
    let unread = [
        (snapshot.cluster_roles.unread(), "clusterroles"),
        (snapshot.cluster_bindings.unread(), "clusterrolebindings"),
        (snapshot.roles.unread(), "roles"),
        (snapshot.bindings.unread(), "rolebindings"),
    ];
    let obstacle = if ours.is_empty() {
        Some("its pod is not in view".to_owned())
    } else {
        unread.into_iter().find_map(|(why, plural)| Some(why?.explain(plural)))
    };
    if let Some(why) = obstacle {
        report.skip(WHAT, why);
        return None;
    }
    let mut fault = None;
    for (installation, clouds) in ours {
        if installation.program.container.flag("kubeconfig").is_some() {
            report.skip(WHAT, format!("{} has a kubeconfig of its own", installation.object));
            continue;
        }
        let account = ServiceAccount {
            namespace: &installation.object.namespace,
            name: &installation.program.service_account,
        };
        let mut missing = needs(input, installation, &clouds);
        missing.retain(|permission| !snapshot.allows(account, permission));
        report
            .checked
            .push(format!("the permissions of service account {}/{}", account.namespace, account.name));
        if missing.is_empty() {
            continue;
        }
        let finding = lacking(installation, account, &missing);
        let stops_nodes = |one: &Permission<'_>| {
            one.verb != "delete" && (one.resource.starts_with("nodes") || one.resource == "leases")
        };
        let is_fault = finding.severity == Severity::Error && missing.iter().any(stops_nodes);
        let at = report.add(Some(installation.object.clone()), finding, None);
        fault = fault.or(is_fault.then_some(at));
    }
    fault
}

fn needs<'a>(
    input: &DoctorInput,
    installation: &Installation<'a>,
    clouds: &[&KnownCloud],
) -> Vec<Permission<'a>> {
    let serves = clouds.iter().any(|cloud| cloud.has_network) && installation.runs(Controller::Service);
    // The Go controllers' roles lack some that Kubemoor needs only once a Node's zone has changed, or its instance is off.
    let has_reported = |code| installation.is_kubemoor() && input.world.cluster.any_node_reports(code);
    let (holds_labels, fails_over) =
        (has_reported(Code::VolumesUnreadable), has_reported(Code::FailoverForbidden));
    let cluster_wide: [(bool, &str, &[&str]); 9] = [
        (true, "nodes", &["get", "list", "watch", "patch"]),
        (installation.runs(Controller::NodeLifecycle), "nodes", &["delete"]),
        (true, "nodes/status", &["patch"]),
        (true, "events", &["create"]),
        (serves, "services", &["list", "watch"]),
        (serves, "services/status", &["patch"]),
        (holds_labels, "persistentvolumes", &["list", "watch"]),
        (fails_over, "pods", &["list"]),
        (fails_over, "volumeattachments", &["list"]),
    ];
    let needed =
        cluster_wide.into_iter().filter(|(is_needed, ..)| *is_needed).flat_map(|(_, resource, verbs)| {
            let group = if resource == "volumeattachments" { "storage.k8s.io" } else { "" };
            verbs.iter().map(move |verb| Permission { verb, group, resource, namespace: "", name: "" })
        });
    let on_lease = installation.lease().into_iter().flat_map(|(namespace, name)| {
        let (group, resource) = ("coordination.k8s.io", "leases");
        [("get", name), ("create", ""), ("update", name)].map(|(verb, name)| Permission {
            verb,
            group,
            resource,
            namespace,
            name,
        })
    });
    needed.chain(on_lease).collect()
}

fn lacking(
    installation: &Installation<'_>,
    account: ServiceAccount<'_>,
    missing: &[Permission<'_>],
) -> Finding {
    let ServiceAccount { namespace, name } = account;
    // One command takes one list of verbs, so each resource gets a role of its own.
    let by_resource = missing.chunk_by(|a, b| a.resource == b.resource);
    let verbs = |group: &[Permission<'_>]| group.iter().map(|one| one.verb).collect::<Vec<_>>().join(",");
    let resource = |group: &[Permission<'_>]| group.first().map_or("", |one| one.resource).to_owned();
    let grant = |group: &[Permission<'_>]| {
        let resource = resource(group);
        let role = shell_word(&format!("{name}-{}", resource.replace('/', "-")));
        format!(
            "kubectl create clusterrole {role} --verb={} --resource={resource} && \
             kubectl create clusterrolebinding {role} --clusterrole={role} --serviceaccount={}",
            verbs(group),
            shell_word(&format!("{namespace}:{name}"))
        )
    };
    let message = format!("service account {namespace}/{name} lacks permissions that the controller needs");
    let mut finding =
        Finding::new(Code::PermissionMissing, message, "add them to its role, or run the commands above");
    for group in by_resource {
        let lack = format!("{} on {}", verbs(group).replace(',', ", "), resource(group));
        finding = finding.with_command("missing", &format!("{lack}; to grant it, run: "), &grant(group));
    }
    if installation.switch("use-service-account-credentials") == Some(true) && !installation.is_kubemoor() {
        let note = "the Go controller acts as other accounts, so this matters once Kubemoor takes over";
        return finding.with("note", note).at(Severity::Info);
    }
    finding
}
