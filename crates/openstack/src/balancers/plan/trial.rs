//! Tries a certificate on a separate, disabled listener before a working listener is replaced by one that uses it.
//!
//! Only Octavia can tell whether it may read a certificate and use its format.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::{Code, Finding};

use super::ownership::Share;
use super::shape::Shape;
use super::{OctaviaContext, OctaviaPlan};
use crate::api::fields::ListenerFields;
use crate::api::octavia::Listener;
use crate::balancers::operation::OctaviaOperation;

pub(super) enum Trial<'a> {
    Unneeded,
    /// The trial has not passed yet, so the listeners that need the certificate must keep their protocol.
    Undecided,
    /// This trial listener shows that the certificate works. It stays until a listener on a Service port has the
    /// certificate.
    Passed(&'a Listener),
}

pub(super) fn plan<'a>(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'a>,
    shape: &Shape,
    plan: &mut OctaviaPlan<'_>,
) -> Trial<'a> {
    let secure =
        || shape.frontends.iter().filter(|frontend| frontend.certificate.is_some() && !frontend.is_held);
    let Some(first) = secure().next().filter(|_| shape.may_open) else { return Trial::Unneeded };
    let is_on_a_port = |listener: &Listener| secure().any(|frontend| frontend.is_on_port_of(listener));
    let own = || share.listeners.iter().copied();
    let holders = || own().filter(|listener| listener.default_tls_container_ref == first.certificate);
    let is_at_stake =
        |listener: &Listener| is_on_a_port(listener) && listener.protocol != first.listener_protocol;
    if holders().any(is_on_a_port) || !own().any(is_at_stake) {
        return Trial::Unneeded;
    }
    match holders().next() {
        Some(trial) if trial.provisioning_status != "ERROR" => return Trial::Passed(trial),
        Some(trial) => {
            let fix = format!(
                "correct default-tls-container-ref; to try the same again, delete listener {}",
                trial.id
            );
            plan.note(Finding::new(
                Code::BalancerFailed,
                "a listener with the certificate ends in ERROR",
                fix,
            ));
        }
        None => {
            let is_free = |&port: &u16| share.tree.listeners().all(|other| other.protocol_port != port);
            let fields = ListenerFields {
                name: Some(cx.marks.child_name("trial", first.index)),
                protocol_port: (1..=u16::MAX).rev().find(is_free),
                admin_state_up: Some(false),
                loadbalancer_id: Some(share.balancer.id.clone()),
                ..shape.new_listener(cx, first)
            };
            let change =
                CloudChange::add("trial-listener", "try the certificate on a listener that is switched off");
            plan.push(change, OctaviaOperation::create(fields));
        }
    }
    Trial::Undecided
}
