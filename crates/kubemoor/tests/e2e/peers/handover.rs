//! The course that each cloud controller manager is taken through.

use kubemoor_testbed::host;
use serde_json::json;

use super::environment::{Cloud, Environment};
use super::facts::{Documented, Facts, Surprises};

pub const NODE_MARKS: Documented = Documented {
    at: "taking-over.md lists Kubemoor's marks",
    lines: &["+ node * annotation kubemoor.dev/*", "+ node * CloudSynced Synced"],
};
pub const SERVICE_MARKS: Documented = Documented {
    at: "taking-over.md lists Kubemoor's marks",
    lines: &["+ service * CloudSynced Synced", "+ service * kubemoor.dev/Record Recorded"],
};
pub const KEPT: Documented = Documented {
    at: "load-balancers.md has a takeover keep a `Local` Service's check, and offer the change",
    lines: &["+ service local CloudSynced SettingKept"],
};

/// What may change when one controller takes the other's place. Either way, `-` is the Go program's state.
#[derive(Clone, Copy, Default)]
pub struct Handover {
    pub differences: &'static [Documented],
    /// The routes that it writes to, sorted.
    pub writes: &'static [&'static str],
}

/// A change that Kubemoor follows before the Go program takes over from it.
pub struct Edit {
    pub service: &'static str,
    pub annotation: (&'static str, &'static str),
    /// A fact that it leads to.
    pub shows: &'static str,
}

#[derive(Default)]
pub struct Expected {
    /// From the Go program's result (`-`) to Kubemoor's (`+`), on the same inputs.
    pub made: &'static [Documented],
    pub to_kubemoor: Handover,
    /// Of what the Go program made, after Kubemoor has had it.
    pub back_to_go: Handover,
    /// Of what Kubemoor made.
    pub to_go: Handover,
    pub edit: Option<Edit>,
    /// Facts that show that the late Node, and port 81 of the Service `plain`, are served.
    pub followed: &'static [&'static str],
    /// Facts that must go with the Services.
    pub released: &'static [&'static str],
}

/// In one cluster the Go program begins, and in another Kubemoor. Each then hands over to the other.
pub async fn side_by_side<C: Cloud>(cloud: impl AsyncFn() -> C, expected: Expected) {
    let binary = host::required_path(&C::PEER.variable()).unwrap();
    let mut surprises = Surprises::default();

    let environment = Environment::start(cloud().await, &binary).await;
    let go = environment.run_go().await;
    environment.populate(&go).await;
    let by_go = environment.facts().await;
    drop(go);
    surprises.all_served("Go begins", &environment.cloud.take_calls());

    let kubemoor = environment.run_kubemoor().await;
    environment.settle(&kubemoor).await;
    drop(kubemoor);
    expected.to_kubemoor.check(
        "Kubemoor takes over",
        &environment,
        [&by_go, &environment.facts().await],
        &mut surprises,
    );
    go_takes_over("Go takes back", environment, &expected.back_to_go, &expected, &mut surprises).await;

    let environment = Environment::start(cloud().await, &binary).await;
    let kubemoor = environment.run_kubemoor().await;
    environment.populate(&kubemoor).await;
    surprises.compare(
        "same inputs",
        [&by_go.anonymous(), &environment.facts().await.anonymous()],
        expected.made,
    );
    if let Some(Edit { service, annotation: (key, value), shows }) = expected.edit {
        environment.k8s.services().annotate(service, json!({ key: value })).await;
        environment.comes_to_show(&[shows]).await;
        environment.settle(&kubemoor).await;
    }
    drop(kubemoor);
    go_takes_over("Go takes over", environment, &expected.to_go, &expected, &mut surprises).await;
}

impl Handover {
    /// IDs and addresses are compared as they are, so nothing can have been made anew.
    pub fn check(
        &self,
        step: &str,
        environment: &Environment<impl Cloud>,
        states: [&Facts; 2],
        surprises: &mut Surprises,
    ) {
        surprises.compare(step, states, self.differences);
        surprises.writes(step, &environment.cloud.take_calls(), self.writes);
    }
}

async fn go_takes_over(
    step: &str,
    environment: Environment<impl Cloud>,
    handover: &Handover,
    expected: &Expected,
    surprises: &mut Surprises,
) {
    let before = environment.facts().await;
    let go = environment.run_go().await;
    environment.settle(&go).await;
    handover.check(step, &environment, [&environment.facts().await, &before], surprises);

    environment.follows_changes(expected.followed).await;
    surprises.all_served(step, &environment.cloud.take_calls());
    if environment.services().await.is_empty() {
        return;
    }

    // It may still be adding the Node to a Service, and would then make anew what a deletion removes.
    drop(go);
    let go = environment.run_go().await;
    environment.settle(&go).await;
    environment.releases_services(expected.released).await;
    surprises.all_served(step, &environment.cloud.take_calls());
}
