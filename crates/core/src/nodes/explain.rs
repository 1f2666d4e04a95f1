//! The Findings for a Node that cannot be matched to an instance.

use super::matching::{Basis, InstanceMatch};
use crate::Fix;
use crate::cloud::{AccountView, Power, Reason};
use crate::cluster::Node;
use crate::finding::abridged;
use crate::{Code, Finding, Severity, shell_word};

fn provider_id(node: &Node) -> &str {
    node.provider_id.as_deref().unwrap_or("none")
}

/// `3 servers in project "demo"`.
pub(super) fn census(account: &AccountView) -> String {
    let count = account.instance_count();
    format!(
        "{count} {}{} in {}",
        account.profile.noun,
        if count == 1 { "" } else { "s" },
        account.profile.title
    )
}

pub(super) fn foreign(node: &Node) -> Finding {
    let message = format!("Node {} is not in this cloud, so it is left alone", node.name);
    Finding::new(Code::ForeignNode, message, "none is needed").with("provider ID", provider_id(node))
}

pub(super) fn foreign_unmatched(node: &Node) -> Finding {
    let uuid =
        node.system_uuid.map_or("the Node reports none".to_owned(), |uuid| format!("no instance has {uuid}"));
    Finding::new(
        Code::InstanceNotFound,
        format!("Node {} gets no labels, as it matches no instance by system UUID", node.name),
        "none is needed for a machine outside this cloud; otherwise check what the credentials may see",
    )
    .with("system UUID", uuid)
    .at(Severity::Info)
}

pub(super) fn built_in(node: &Node, distribution: &str, is_labelled: bool) -> Finding {
    let flags = match distribution {
        "k3s" => "start the servers with --disable-cloud-controller",
        _ => "set disable-cloud-controller: true on the servers",
    };
    Finding::new(
        Code::BuiltInProviderId,
        format!("{distribution}'s own cloud controller initialised Node {} first", node.name),
        format!(
            "{flags}, and give every kubelet --kubelet-arg=cloud-provider=external; a provider ID cannot be \
             changed, so the Node must register again: delete it and restart {distribution} there; for labels \
             alone, use --label-foreign-nodes"
        ),
    )
    .with("provider ID", provider_id(node))
    .at(if is_labelled { Severity::Info } else { Severity::Warning })
}

pub(super) fn unserved(node: &Node, why: &Reason) -> Finding {
    let message = format!("no configured account serves the provider ID of Node {}", node.name);
    Finding::new(Code::ProviderIdUnserved, message, &why.fix).with(provider_id(node), &why.cause)
}

pub(super) fn not_found(node: &Node, accounts: &[AccountView], vetoed: &[InstanceMatch<'_>]) -> Finding {
    let only_cloud = accounts.first().map(|account| &account.profile);
    let only_cloud =
        only_cloud.filter(|first| accounts.iter().all(|other| other.profile.cloud == first.cloud));
    let in_general =
        ("instance", &Fix::from("check that the config lists this machine's cloud"), "<its provider ID>");
    let (noun, advice, id_form) =
        only_cloud.map_or(in_general, |profile| (profile.noun, &profile.scope_advice, &profile.id_form));
    let outcome = |by_address: bool, nothing: String| {
        let hits = vetoed.iter().filter(|hit| (hit.basis == Basis::Address) == by_address);
        let hits: Vec<_> = hits
            .filter_map(|hit| Some(format!("{hit} has it, but its UUID is {}", hit.instance.uuid?)))
            .collect();
        if hits.is_empty() { nothing } else { abridged(hits) }
    };
    let mut finding = Finding::new(
        Code::InstanceNotFound,
        format!("Node {} matches none of the {}", node.name, abridged(accounts.iter().map(census))),
        advice.clone().then(format!(", or start the kubelet with --provider-id={id_form}")),
    );
    finding = match node.system_uuid {
        Some(uuid) => finding.with(format!("system UUID {uuid}"), format!("no {noun} is known by it")),
        None => finding.with("system UUID", "the Node reports none"),
    };
    finding = finding.with(format!("name {}", node.name), outcome(false, format!("no {noun} has this name")));
    finding = match node.claimed_ips() {
        ips if ips.is_empty() => finding.with("address", "the Node reports none"),
        ips => finding
            .with(format!("address {}", abridged(ips)), outcome(true, format!("no single {noun} has it"))),
    };
    with_gaps(finding, accounts)
}

/// Adds what the inventories failed to see, as the missing instance may be among that.
pub(super) fn with_gaps<'a>(
    finding: Finding,
    accounts: impl IntoIterator<Item = &'a AccountView>,
) -> Finding {
    let inventories = accounts.into_iter().filter_map(|account| account.inventory.as_ref());
    let gaps = inventories.flat_map(|inventory| &inventory.gaps).filter(|gap| gap.severity > Severity::Info);
    gaps.take(3).fold(finding, |finding, gap| finding.with("not seen", &gap.message))
}

pub(super) fn ambiguous(node: &Node, hits: &[InstanceMatch<'_>]) -> Finding {
    let basis = hits.first().map_or(Basis::Name, |hit| hit.basis);
    let finding = Finding::new(
        Code::InstanceAmbiguous,
        format!("Node {} matches {} instances by {basis}", node.name, hits.len()),
        format!("give each its own {basis}, switch the others off, or start the kubelet with --provider-id"),
    );
    hits.iter().fold(finding, |finding, hit| {
        let power = match hit.instance.power {
            Power::Running => "running",
            Power::Stopped => "switched off",
            Power::Indefinite | Power::Unknown => "may be running",
        };
        finding.with(hit.to_string(), power)
    })
}

pub(super) fn taken(node: &Node, found: &InstanceMatch<'_>, holder: &Node) -> Finding {
    Finding::new(
        Code::InstanceTaken,
        format!("Node {} matches {found} by {}, but that is Node {}", node.name, found.basis, holder.name),
        Fix::command("if the machine was renamed, run: ", delete_command(holder))
            .then("; if it was cloned, give it its own identity"),
    )
}

pub(super) fn withheld(node: &Node, found: &InstanceMatch<'_>) -> Finding {
    Finding::new(
        Code::ProviderIdWithheld,
        format!(
            "Node {} is in service with no provider ID, and matches {found} only by {}; a wrong ID could not be undone",
            node.name, found.basis
        ),
        bind_by_hand(node, found),
    )
}

pub(super) fn delete_command(node: &Node) -> String {
    format!("kubectl delete node {}", shell_word(&node.name))
}

fn bind_by_hand(node: &Node, found: &InstanceMatch<'_>) -> Fix {
    let patch = serde_json::json!({"spec": {"providerID": found.provider_id()}}).to_string();
    let command = format!("kubectl patch node {} -p {}", shell_word(&node.name), shell_word(&patch));
    Fix::command("if that is the machine, run: ", command)
}

fn weak_match(node: &Node, found: &InstanceMatch<'_>) -> String {
    format!("Node {} matches {found} only by {}", node.name, found.basis)
}

/// The Finding for a weak match while the `silent` accounts, which may have the real machine, have not answered.
pub(super) fn unopposed(node: &Node, found: &InstanceMatch<'_>, silent: &[&AccountView]) -> Finding {
    let finding = Finding::new(
        Code::ProviderIdWithheld,
        format!("{}, and a cloud that does not answer may have the real machine", weak_match(node, found)),
        Fix::from("repair that cloud, or start the kubelet with --provider-id; ")
            .then(bind_by_hand(node, found)),
    );
    silent.iter().take(3).fold(finding, |finding, account| {
        let state = account.failure.as_ref().map_or("it has not answered yet", |failure| &failure.detail);
        finding.with(&account.profile.title, state)
    })
}

pub(super) fn in_another_project(node: &Node, found: &InstanceMatch<'_>) -> Finding {
    let profile = &found.account.profile;
    Finding::new(
        Code::ProviderIdWithheld,
        format!("{}, and the credentials may be another project's", weak_match(node, found)),
        profile.scope_advice.clone().then("; ").then(bind_by_hand(node, found)),
    )
    .with("cause", format!("they see the {} of no Node that is in service", profile.noun))
}

pub(super) fn unreadable(instance: &str, why: &Reason) -> Finding {
    let message = format!("{instance} exists but cannot be read, so the Node is left as it is");
    Finding::new(Code::InstanceUnreadable, message, &why.fix).with("cause", &why.cause)
}

pub(super) fn state_unknown(node: &Node, found: &InstanceMatch<'_>) -> Finding {
    let outage = found.instance.host_outage.as_deref();
    let fix = outage.and_then(|outage| outage.recovery.clone()).unwrap_or_else(|| {
        Fix::command(
            "bring its host back; or make sure that the host is off, and run: ",
            node.out_of_service_command(),
        )
    });
    let message = format!("the Node is not Ready, and the cloud does not know whether {found} runs");
    outage.into_iter().fold(Finding::new(Code::InstanceStateUnknown, message, fix), |finding, outage| {
        finding.with("cause", &outage.cause)
    })
}
