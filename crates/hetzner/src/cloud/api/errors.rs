//! Hetzner's errors. They are told apart by error code, as different errors share an HTTP status.

use kubemoor_core::cloud::{CloudError, ErrorKind, Reason, WriteError};
use kubemoor_support::http::{Answer, StatusCode};
use serde::Deserialize;
use serde_json::Value;

/// The annotation that sets each field of a request.
const FIELD_ANNOTATIONS: [(&str, &str); 15] = [
    ("name", "name"),
    ("location", "location"),
    ("network_zone", "network-zone"),
    ("load_balancer_type", "type"),
    ("algorithm", "algorithm-type"),
    ("ip_range", "private-subnet-ip-range"),
    ("use_private_ip", "use-private-ip"),
    ("certificates", "http-certificates"),
    ("domain_names", "http-managed-certificate-domains"),
    ("redirect_http", "http-redirect-http"),
    ("cookie_lifetime", "http-cookie-lifetime"),
    ("status_codes", "http-status-codes"),
    ("interval", "health-check-interval"),
    ("timeout", "health-check-timeout"),
    ("retries", "health-check-retries"),
];

#[derive(Deserialize)]
struct HcloudErrorBody {
    error: HcloudError,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct HcloudError {
    pub code: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    details: Value,
}

impl HcloudError {
    /// For an action that has failed and does not say why.
    pub fn unexplained() -> Self {
        Self { code: "action_failed".into(), message: "no cause is given".into(), details: Value::Null }
    }

    pub fn text(&self) -> String {
        let fields = self.details["fields"].as_array().into_iter().flatten().map(|field| {
            let messages = field["messages"].as_array().into_iter().flatten().filter_map(Value::as_str);
            format!(
                " ({}: {})",
                field["name"].as_str().unwrap_or_default(),
                messages.collect::<Vec<_>>().join(" ")
            )
        });
        format!("{}: {}{}", self.code, self.message, fields.collect::<String>())
    }

    /// `answer` is the text to show.
    pub fn refusal(&self, answer: String) -> WriteError {
        let fix = match self.code.as_str() {
            // These two have an old and a new name each.
            "missing_ipv4" | "resolve_cloud_public_targets_error" => {
                "give the server a public IPv4 address, or use private IPs"
            }
            "server_not_attached_to_network" | "resolve_cloud_private_targets_error" => {
                "attach the server to the network in HCLOUD_NETWORK"
            }
            "network_has_no_vswitch_subnet" => {
                "add a subnet for the Robot servers' vSwitch to the network in HCLOUD_NETWORK"
            }
            "ip_not_in_vswitch_subnet" => {
                "start the kubelet with a --node-ip in the network's vSwitch subnet"
            }
            "ip_not_owned" => "the Robot server must belong to the owner of the Cloud project",
            "resource_limit_exceeded" => "choose a larger type, or ask Hetzner for a higher limit",
            "forbidden" | "token_readonly" => {
                "if it names a limit, make room; otherwise use a token that may write"
            }
            "resource_locked" => "ask Hetzner's support why it is locked",
            "resource_unavailable" | "robot_unavailable" | "action_failed" => "wait; Kubemoor keeps trying",
            _ => return WriteError::Refused(Reason::because(answer, self.remedy_for_field())),
        };
        WriteError::Refused(Reason::because(answer, fix))
    }

    fn remedy_for_field(&self) -> String {
        let mut fields = self.details["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|field| field["name"].as_str());
        let annotation = |field: &str| {
            let last = field.rsplit('.').next()?;
            FIELD_ANNOTATIONS.iter().find(|(name, _)| *name == last).map(|(_, annotation)| *annotation)
        };
        match fields.find_map(annotation) {
            Some(name) => format!(
                "correct the annotation load-balancer.hetzner.cloud/{name}, or the variable that is its default"
            ),
            None => {
                "undo the last change to the Service or to what the answer concerns; Kubemoor keeps trying"
                    .to_owned()
            }
        }
    }
}

pub(super) fn is_not_found(answer: &Answer) -> bool {
    answer.status == StatusCode::NOT_FOUND
        && answer.json::<HcloudErrorBody>().is_ok_and(|body| body.error.code == "not_found")
}

pub(super) fn body<'a, T: Deserialize<'a>>(answer: &'a Answer) -> Result<T, CloudError> {
    if answer.status == StatusCode::OK { answer.json() } else { Err(failure(answer)) }
}

fn failure(answer: &Answer) -> CloudError {
    match answer.json::<HcloudErrorBody>() {
        Err(_) => answer.error(None),
        Ok(HcloudErrorBody { error }) if error.code == "maintenance" => {
            answer.error_of(ErrorKind::BadAnswer, &error.text())
        }
        Ok(HcloudErrorBody { error }) => answer.error(Some(&error.text())),
    }
}

/// The error in an answer that shows that the write was understood and has had no effect.
pub(super) fn rejection(answer: &Answer) -> Result<HcloudError, CloudError> {
    match (write_error(answer), answer.json()) {
        (WriteError::Failed(failure), _) | (_, Err(failure)) => Err(failure),
        (_, Ok(HcloudErrorBody { error })) => Ok(error),
    }
}

pub(super) fn write_error(answer: &Answer) -> WriteError {
    let failure = failure(answer);
    let Ok(HcloudErrorBody { error }) = answer.json() else { return WriteError::Failed(failure) };
    match error.code.as_str() {
        "conflict"
        | "locked"
        | "not_found"
        | "uniqueness_error"
        | "target_already_defined"
        | "load_balancer_target_not_found"
        | "load_balancer_already_attached" => WriteError::Stale(failure.detail),
        "maintenance" | "unauthorized" | "rate_limit_exceeded" => WriteError::Failed(failure),
        code if answer.status.is_server_error() && code != "robot_unavailable" => WriteError::Failed(failure),
        _ => error.refusal(failure.detail),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_field_leads_to_its_annotation() {
        for (field, annotation) in FIELD_ANNOTATIONS {
            assert!(
                include_str!("../../../../../docs/reference/hetzner-load-balancers.md")
                    .contains(&format!("`{annotation}`")),
                "{annotation}"
            );
            let details = serde_json::json!({"fields": [{"name": format!("health_check.{field}")}]});
            assert!(
                HcloudError { details, ..HcloudError::unexplained() }
                    .remedy_for_field()
                    .contains(&format!("/{annotation},"))
            );
        }
    }

    #[test]
    fn each_documented_refusal_of_a_target_has_its_own_remedy() {
        for (code, remedy) in [
            ("missing_ipv4", "public IPv4"),
            ("resolve_cloud_public_targets_error", "public IPv4"),
            ("server_not_attached_to_network", "attach the server"),
            ("resolve_cloud_private_targets_error", "attach the server"),
            ("network_has_no_vswitch_subnet", "add a subnet"),
            ("ip_not_in_vswitch_subnet", "--node-ip"),
        ] {
            let refusal =
                HcloudError { code: code.into(), ..HcloudError::unexplained() }.refusal(String::new());
            assert!(matches!(&refusal, WriteError::Refused(why) if why.fix.contains(remedy)), "{refusal:?}");
        }
    }
}
