//! Settings that the Go controller ignored, and Kubemoor follows.
//!
//! A Service may have had such a setting for years with no effect. To apply it at the takeover would change an
//! address or a health check that nobody asked to change. So the balancer keeps what it has, until the setting
//! is edited or the Service opts in.

use super::{Assessment, Request};
use crate::Fix;
use crate::{Code, Finding, keys, shell_word};

/// A setting in which the balancer differs from its Service.
pub struct Difference {
    /// Its key in the Service's record.
    pub setting: &'static str,
    /// The setting's current value on the Service. Once someone changes it, Kubemoor applies the setting.
    pub value: String,
    /// What the balancer keeps, in words.
    pub kept: String,
    /// What following the setting would do.
    pub offer: String,
    /// How to edit the Service so that it asks for what the balancer already has.
    pub otherwise: String,
}

impl Assessment<'_> {
    /// Returns whether the balancer keeps its current setting. If so, adds a Finding that says how to apply the new
    /// one.
    pub fn keeps(&mut self, request: &Request<'_, '_>, difference: Difference) -> bool {
        let (service, Difference { setting, value, kept, offer, otherwise }) = (request.service, difference);
        let recorded = service.record.as_ref().and_then(|record| record.kept.as_ref());
        if request.is_set(keys::FOLLOW_SPEC) || recorded.is_some_and(|kept| kept.get(setting) != Some(&value))
        {
            return false;
        }
        let fix = Fix::command(
            format!("to keep it for good, {otherwise}. To {offer}, run: "),
            format!(
                "kubectl -n {} annotate service {} {}=true",
                shell_word(&service.namespace),
                shell_word(&service.name),
                keys::FOLLOW_SPEC
            ),
        );
        let message = format!("the load balancer keeps {kept}, as it had when it was taken over");
        self.findings.push(Finding::new(Code::SettingKept, message, fix).with(setting, &value));
        self.kept.get_or_insert_default().insert(setting.to_owned(), value);
        true
    }
}
