//! The environment variables of Hetzner's Go driver.

use kubemoor_provider::volumes::DriverProcess;
use kubemoor_provider::{PlainMetrics, ProcessOptions};
use kubemoor_support::config::{Sources, parse_bool};

use super::parameters::parse_labels;
use crate::cloud::api::requests::HcloudLabels;
use crate::config::{flag, value};

pub(super) const LOCATION_VARIABLE: &str = "HCLOUD_VOLUME_DEFAULT_LOCATION";

pub(super) struct DriverConfig {
    pub location: Option<String>,
    /// The ID and the name of the server whose location a volume gets if nothing else names one.
    pub own_server: (Option<u64>, Option<String>),
    pub extra_labels: HcloudLabels,
    pub says_provided_by: bool,
}

impl DriverConfig {
    pub fn read(sources: &mut Sources) -> Self {
        let server_id =
            value(sources, "HCLOUD_SERVER_ID", |text| text.parse().map_err(|_| "expected a number"));
        let extra_labels = value(sources, "HCLOUD_VOLUME_EXTRA_LABELS", parse_labels);
        let text = |name| sources.environment.get(name).map(str::to_owned);
        Self {
            location: text(LOCATION_VARIABLE),
            own_server: (server_id, text("KUBE_NODE_NAME")),
            extra_labels: extra_labels.unwrap_or_default(),
            // As in the Go driver, what is no boolean is false. A volume's topology cannot be taken back.
            says_provided_by: text("ENABLE_PROVIDED_BY_TOPOLOGY").and_then(|text| parse_bool(&text))
                == Some(true),
        }
    }
}

pub(super) fn process(sources: &mut Sources) -> DriverProcess {
    let has_metrics = flag(sources, "ENABLE_METRICS", true);
    let get = |name| sources.environment.get(name);
    let plain_metrics = has_metrics.then(|| PlainMetrics {
        address: get("METRICS_ENDPOINT").unwrap_or(":9189").to_owned(),
        is_chosen: get("METRICS_ENDPOINT").is_some(),
        remedy: "set METRICS_ENDPOINT to a free host:port, or ENABLE_METRICS to false",
    });
    let logs_calls = get("HCLOUD_DEBUG").is_some()
        || get("LOG_LEVEL").is_some_and(|level| level.eq_ignore_ascii_case("debug"));
    let idle = get("HCLOUD_POLLING_INTERVAL_SECONDS")
        .map(|_| "HCLOUD_POLLING_INTERVAL_SECONDS has no effect: all actions are polled together".to_owned());
    DriverProcess {
        csi_address: get("CSI_ENDPOINT").map(str::to_owned),
        options: ProcessOptions { logs_calls, plain_metrics, ignored: idle.into_iter().collect() },
    }
}
