//! Which cloud serves a Service.
//!
//! The cloud is recorded on the Service before anything is made there, and the record goes only with the
//! finalizer. So a balancer is never made in one cloud while another may still hold one.

use std::collections::BTreeMap;

use super::{Assessment, Duty, Request, ServicePlan, Standing, TargetRow, conclusion};
use crate::cloud::AccountView;
use crate::cluster::Service;
use crate::{Code, Finding, Settings, World, abridged, keys};

/// The cloud in which there is something to do for a Service, and what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Posting<'w> {
    pub cloud: &'w str,
    /// `Release` too for a Service that is on its way to another cloud.
    pub duty: Duty,
    /// Why the Service is not where it asks to be.
    pub objection: Option<Finding>,
}

/// What a cloud in which a Service is not known to be served answers to one of its [`inquiries`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trace {
    Found,
    /// Only its name speaks for the balancer.
    Namesake,
    /// No balancer, and no obstacle.
    Nothing,
    /// With the reason, unless it will pass by itself.
    Obstacle(Option<Finding>),
}

impl Trace {
    pub fn of(assessment: &Assessment<'_>, duty: Duty) -> Self {
        match (assessment.error(), assessment.balancer.as_ref().filter(|_| duty == Duty::Release)) {
            _ if assessment.awaits.is_some() => Self::Obstacle(None),
            (_, Some(_)) if assessment.is_namesake => Self::Namesake,
            (_, Some(_)) => Self::Found,
            (Some(error), None) => Self::Obstacle(Some(error.clone())),
            (None, None) => Self::Nothing,
        }
    }
}

/// A copy of a manifest has the record too, but neither finalizer nor address.
fn may_have_balancer(service: &Service) -> bool {
    service.has_finalizer || !service.ingress.is_empty()
}

fn offered<'w>(world: &'w World, name: &str) -> Option<&'w str> {
    world.directory.with_balancers.iter().map(String::as_str).find(|cloud| cloud.eq_ignore_ascii_case(name))
}

fn named<'s>(service: &'s Service, key: &str) -> Option<&'s str> {
    service.annotation(key).map(str::trim).filter(|name| !name.is_empty())
}

/// The cloud that a Service says it is served in, or else asks for.
pub(super) fn stated_cloud(service: &Service) -> Option<&str> {
    named(service, keys::SERVED_CLOUD).or_else(|| named(service, keys::CLOUD))
}

fn has_names(world: &World) -> bool {
    world.accounts.iter().any(|account| !account.profile.cloud.is_empty())
}

fn recorded<'w>(world: &'w World, service: &Service) -> Option<&'w str> {
    offered(world, named(service, keys::SERVED_CLOUD)?)
}

fn is_sought(world: &World, service: &Service) -> bool {
    has_names(world) && may_have_balancer(service) && recorded(world, service).is_none()
}

/// The clouds whose [`Trace`] the Service needs, each with the duty to plan there. No such plan is carried out.
///
/// A release looks for the balancer whatever else is wrong. A plan to serve shows whether a move could work.
pub fn inquiries<'w>(world: &'w World, (service, duty): (&Service, Duty)) -> Vec<(&'w str, Duty)> {
    if is_sought(world, service) {
        return world.directory.with_balancers.iter().map(|cloud| (&**cloud, Duty::Release)).collect();
    }
    let target = named(service, keys::CLOUD).and_then(|name| offered(world, name));
    let is_move = |target: &&str| {
        duty == Duty::Serve && may_have_balancer(service) && recorded(world, service) != Some(target)
    };
    target.filter(is_move).map(|target| (target, Duty::Serve)).into_iter().collect()
}

/// `traces` answer the [`inquiries`], by cloud. An error says why no cloud serves the Service; with no
/// Finding, an answer is on its way.
pub fn post<'w>(
    world: &'w World,
    (service, duty): (&Service, Duty),
    traces: &BTreeMap<String, Trace>,
) -> Result<Posting<'w>, Option<Finding>> {
    let wish = named(service, keys::CLOUD).filter(|_| duty == Duty::Serve);
    let posting = |cloud, duty, objection| Ok(Posting { cloud, duty, objection });
    if !has_names(world) {
        return posting("", duty, wish.map(|_| nameless()));
    }
    let wish = wish.map(|name| offered(world, name).ok_or_else(|| unknown_wish(world, name)));
    let home = match is_sought(world, service) {
        true => search(world, service, traces)?,
        false => recorded(world, service).filter(|_| may_have_balancer(service)),
    };
    let Some(home) = home else {
        return posting(wish.unwrap_or_else(|| default(world, duty))?, duty, None);
    };
    let stays =
        |finding: Finding| finding.with("effect", format!("the load balancer stays in cloud {home:?}"));
    match wish {
        Some(Err(finding)) => posting(home, duty, Some(stays(finding))),
        // A working balancer is not given up for a cloud that cannot make the next.
        Some(Ok(target)) if target != home && !is_sought(world, service) => {
            let is_up = world.accounts_in(target).any(AccountView::is_up);
            let obstacle = match traces.get(target) {
                _ if !is_up => world.accounts_in(target).find_map(AccountView::failure_finding),
                Some(Trace::Nothing) => return posting(home, Duty::Release, None),
                Some(Trace::Obstacle(cause)) => cause.clone(),
                _ => None,
            };
            posting(home, duty, obstacle.map(stays))
        }
        _ => posting(home, duty, None),
    }
}

fn default(world: &World, duty: Duty) -> Result<&str, Finding> {
    match (&world.directory.default, &world.directory.with_balancers[..]) {
        (Some(default), _) => offered(world, default).ok_or_else(|| unknown_wish(world, default)),
        (None, [only]) => Ok(only),
        // It has no balancer anywhere, so any cloud can let it go.
        (None, [first, ..]) if duty == Duty::Release => Ok(first),
        (None, _) => Err(undecided(
            world,
            "the Service names no cloud, and there is no default",
            format!("annotate it with {}=NAME, or set defaultLoadBalancerCloud in the config", keys::CLOUD),
        )),
    }
}

/// The cloud that holds the balancer; `None` once every cloud has said that it does not.
fn search<'w>(
    world: &'w World,
    service: &Service,
    traces: &BTreeMap<String, Trace>,
) -> Result<Option<&'w str>, Option<Finding>> {
    let clouds = || world.directory.with_balancers.iter().map(String::as_str);
    let having = |trace| clouds().filter(|cloud| traces.get(*cloud) == Some(&trace)).collect::<Vec<_>>();
    let mut holders = having(Trace::Found);
    if holders.is_empty() {
        let silent = clouds().find_map(|cloud| match traces.get(cloud) {
            Some(Trace::Obstacle(cause)) => Some(cause.clone()),
            Some(_) => None,
            None => Some(None),
        });
        if let Some(cause) = silent {
            let effect = "the Service's load balancer may be there, so none is made elsewhere";
            return Err(cause.map(|cause| cause.with("effect", effect)));
        }
        holders = having(Trace::Namesake);
    }
    let key = keys::SERVED_CLOUD;
    match (&holders[..], named(service, key)) {
        ([only], _) => Ok(Some(only)),
        ([], None) => Ok(None),
        ([], Some(lost)) => Err(Some(undecided(
            world,
            format!("the load balancer was made in cloud {lost:?}, and no configured cloud has it"),
            format!(
                "put that cloud back in the config; or delete the balancer there, and remove the annotation {key}"
            ),
        ))),
        (_, _) => Err(Some(undecided(
            world,
            format!("the Service has a load balancer in each of the clouds {}", abridged(&holders)),
            format!("annotate it with {key}=NAME for the one to keep, and delete the others"),
        ))),
    }
}

fn undecided(world: &World, message: impl AsRef<str>, fix: impl AsRef<str>) -> Finding {
    Finding::new(Code::BalancerCloudUnknown, message, fix)
        .with("clouds with load balancers", abridged(&world.directory.with_balancers))
}

fn unknown_wish(world: &World, name: &str) -> Finding {
    let message = match world.accounts.iter().any(|one| one.profile.cloud.eq_ignore_ascii_case(name)) {
        true => format!("cloud {name:?} has no load balancers"),
        false => format!("no cloud is named {name:?}"),
    };
    undecided(world, message, format!("correct the annotation {}", keys::CLOUD))
}

fn nameless() -> Finding {
    let message = format!("annotation {} is ignored, as only --config gives clouds names", keys::CLOUD);
    Finding::new(Code::AnnotationUnknown, message, "remove it")
}

impl Posting<'_> {
    /// The write that must precede any in the cloud, if the Service still needs it.
    pub fn claim(&self, service: &Service, settings: &Settings) -> Option<ServicePlan> {
        let mut plan = conclusion::claim(service, self.duty, settings).unwrap_or_default();
        plan.patch.annotate(service, keys::SERVED_CLOUD, Some(self.cloud).filter(|name| !name.is_empty()));
        (!plan.patch.is_empty()).then_some(plan)
    }

    /// Adds to a provider's assessment what lies outside its cloud.
    pub fn complete<'w>(&self, assessment: &mut Assessment<'w>, request: &Request<'_, 'w>) {
        let Request { service, roster, world, now, .. } = *request;
        let rival = service.rival.as_ref().and_then(|rival| rival.finding(world, now));
        assessment.findings.extend(rival.map(|(finding, _)| finding));
        assessment.findings.extend(self.objection.clone());
        if let Some(rows) = assessment.targets.as_mut().filter(|_| !roster.elsewhere().is_empty()) {
            let row =
                |&node| TargetRow { node, standing: Standing::Excluded("it is in another cloud".into()) };
            rows.extend(roster.elsewhere().iter().map(row));
            rows.sort_by_key(|row| &row.node.name);
        }
    }
}
