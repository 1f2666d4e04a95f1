use kubemoor_core::abridged;
use kubemoor_core::groups::NodeGroup;
use kubemoor_core::servers::{Ledger, ServerRecord};

use crate::Object;
use crate::input::DoctorInput;
use crate::plans::Plans;
use crate::report::Story;

pub(super) fn tell(input: &DoctorInput, group: &NodeGroup, planned: &Plans<'_>) -> Story {
    let mut story = Story::of(Object::new("NodeGroup", "", &group.name));
    if let Ok(spec) = &group.spec {
        if spec.has_selector() {
            story.fact("selects", serde_json::to_string(&spec.selector).unwrap_or_default());
        }
        story.fact("priority", spec.priority.to_string());
        story.table(
            &["GIVES", "VALUE"],
            spec.fields().map(|(field, value)| [field.to_string(), value.to_owned()]),
        );
    }
    if let Some((servers, ledger)) = group.servers().zip(group.ledger()) {
        let Ledger { size, ready, up_to_date, account, list, .. } = ledger;
        story.fact("makes", format!("{} in {account}", servers.revision()));
        story.fact("servers", format!("{size} wanted, {ready} ready, {up_to_date} up to date"));
        let row = |record: &ServerRecord| {
            let [id, node] = [&record.id, &record.node].map(|known| known.clone().unwrap_or_default());
            [record.name.clone(), id, node, record.revision.clone(), record.state()]
        };
        story.table(&["SERVER", "ID", "NODE", "MADE AS", "STATE"], list.iter().map(row));
    }
    let computed = input.plan_groups(&planned.nodes).into_iter().find(|(other, ..)| other.name == group.name);
    let is_computed = computed.is_some();
    let Some(status) = computed.map(|(_, status, _)| status).or_else(|| group.status.clone()) else {
        story.fact("members", "not known: the cloud was not asked, and no controller has written its status");
        return story;
    };
    story.fact("members", format!("{}: {}", status.member_count, abridged(&status.members)));
    if !is_computed {
        story.fact(
            "status",
            format!("{}, as the controller last wrote it: {}", status.reason, status.message),
        );
    }
    let conflicts =
        status.conflicts.into_iter().map(|one| [one.field, one.winner, one.loser, one.nodes.to_string()]);
    story.table(&["CONTESTED", "WINNER", "LOSER", "NODES"], conflicts);
    story
}
