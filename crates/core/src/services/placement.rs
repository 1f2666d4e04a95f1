//! Which cloud serves a Service.
//!
//! The cloud is recorded on the Service before anything is made there, and the record goes only once nothing
//! is left there. So no balancer is ever lost track of.

use std::collections::BTreeMap;

use super::{Assessment, Intent, Request, ServicePlan, TargetRow, TargetStatus};
use crate::Fix;
use crate::cloud::CloudId;
use crate::cluster::Service;
use crate::{Code, Finding, World, abridged, keys};

/// The cloud in which there is something to do for a Service, and what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePlacement<'w> {
    pub cloud: &'w CloudId,
    pub intent: Intent,
    /// Why the Service is not in the cloud that it asks for, or what holds up the clean-up in its previous cloud.
    pub objections: Vec<Finding>,
    /// The cloud that the Service is moving to, or has a balancer left in.
    pub other: Option<Box<ServicePlacement<'w>>>,
}

/// Whether a cloud holds the balancer of a Service that does not record its cloud.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Found,
    /// A balancer has the expected name, but nothing else shows that it is the Service's.
    Namesake,
    /// The cloud was searched without error, and has no such balancer.
    Nothing,
    /// The cloud could not be searched. The Finding says why, and is `None` if this will resolve itself.
    Obstacle(Option<Finding>),
}

impl ProbeResult {
    pub(super) fn of(assessment: &Assessment<'_>) -> Self {
        match (assessment.error(), &assessment.balancer) {
            _ if assessment.awaits.is_some() => Self::Obstacle(None),
            (_, Some(_)) if assessment.is_namesake => Self::Namesake,
            (_, Some(_)) => Self::Found,
            (Some(error), None) => Self::Obstacle(Some(error.clone())),
            (None, None) => Self::Nothing,
        }
    }
}

/// The `served-in` annotation is not enough: a copied manifest has it too, but has no finalizer and no address.
fn may_have_balancer(service: &Service) -> bool {
    service.has_finalizer || !(service.ingress.is_empty() || service.has_foreign_address())
}

fn offered<'w>(world: &'w World, name: &str) -> Option<&'w CloudId> {
    world.balancer_clouds.all.iter().find(|cloud| cloud.is_called(name))
}

fn named<'s>(service: &'s Service, key: &str) -> Option<&'s str> {
    service.annotation(key).map(str::trim).filter(|name| !name.is_empty())
}

/// The cloud that a Service says it is served in, or else asks for.
pub(super) fn stated_cloud(service: &Service) -> Option<&str> {
    named(service, keys::SERVED_CLOUD).or_else(|| named(service, keys::CLOUD))
}

fn has_names(world: &World) -> bool {
    world.accounts.iter().any(|account| account.profile.cloud.name().is_some())
}

fn recorded<'w>(world: &'w World, service: &Service) -> Option<&'w CloudId> {
    offered(world, named(service, keys::SERVED_CLOUD)?)
}

/// The cloud that is recorded as holding the Service's balancer.
pub(super) fn home<'w>(world: &'w World, service: &Service) -> Option<&'w CloudId> {
    recorded(world, service).filter(|_| may_have_balancer(service))
}

fn is_sought(world: &World, service: &Service) -> bool {
    has_names(world) && may_have_balancer(service) && recorded(world, service).is_none()
}

/// The clouds that must be asked for the Service's balancer before its cloud can be chosen.
pub fn clouds_to_probe<'w>(world: &'w World, service: &Service) -> &'w [CloudId] {
    if is_sought(world, service) { &world.balancer_clouds.all } else { &[] }
}

/// `probes` has the results so far from the [`clouds_to_probe`]. An error says why no cloud serves the Service. It
/// has no Finding while a probe is still under way.
pub fn choose_cloud<'w>(
    world: &'w World,
    service: &Service,
    intent: Intent,
    probes: &BTreeMap<CloudId, ProbeResult>,
) -> Result<ServicePlacement<'w>, Option<Finding>> {
    let wish = named(service, keys::CLOUD).filter(|_| intent == Intent::Serve);
    if !has_names(world) {
        let objections =
            wish.map(|_| nameless()).into_iter().chain(service.other_cloud().map(|name| lost(world, name)));
        return Ok(ServicePlacement {
            objections: objections.collect(),
            ..ServicePlacement::new(&CloudId::UNNAMED, intent)
        });
    }
    let wish = wish.map(|name| offered(world, name).ok_or_else(|| unknown_wish(world, name)));
    let is_sought = is_sought(world, service);
    let home = if is_sought { search(world, service, probes)? } else { home(world, service) };
    let Some(home) = home else {
        return Ok(ServicePlacement::new(wish.unwrap_or_else(|| default(world, intent))?, intent));
    };

    let mut placement = ServicePlacement::new(home, intent);
    if let Some(Err(finding)) = &wish {
        placement
            .objections
            .push(finding.clone().with("effect", format!("the load balancer stays in cloud {home:?}")));
    }
    let target = wish.and_then(Result::ok).filter(|&target| target != home);
    let other = match service.other_cloud().map(|name| (name, offered(world, name))) {
        _ if is_sought => None,
        Some((name, None)) => {
            placement.objections.push(lost(world, name));
            None
        }
        // One move is cleaned up before the next begins.
        Some((_, Some(other))) if other != home && target != Some(other) => {
            Some(ServicePlacement::new(other, Intent::Release))
        }
        _ => target.map(|target| ServicePlacement::new(target, Intent::Serve)),
    };
    Ok(ServicePlacement { other: other.map(Box::new), ..placement })
}

fn lost(world: &World, name: &str) -> Finding {
    undecided(
        world,
        format!("a move may have left a load balancer in cloud {name:?}, which is no longer configured"),
        format!(
            "put that cloud back in the config; or delete the balancer there, and remove the condition {}",
            keys::SERVICE_RECORD
        ),
    )
}

fn default(world: &World, intent: Intent) -> Result<&CloudId, Finding> {
    match (&world.balancer_clouds.default, &world.balancer_clouds.all[..]) {
        (Some(default), _) => {
            let offered = world.balancer_clouds.all.iter().find(|cloud| *cloud == default);
            offered.ok_or_else(|| unknown_wish(world, &default.to_string()))
        }
        (None, [only]) => Ok(only),
        // The Service has no balancer anywhere, so any cloud can release it.
        (None, [first, ..]) if intent == Intent::Release => Ok(first),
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
    probes: &BTreeMap<CloudId, ProbeResult>,
) -> Result<Option<&'w CloudId>, Option<Finding>> {
    let clouds = || world.balancer_clouds.all.iter();
    let having = |probe| clouds().filter(|cloud| probes.get(*cloud) == Some(&probe)).collect::<Vec<_>>();
    let mut holders = having(ProbeResult::Found);
    if holders.is_empty() {
        let silent = clouds().find_map(|cloud| match probes.get(cloud) {
            Some(ProbeResult::Obstacle(cause)) => Some(cause.clone()),
            Some(_) => None,
            None => Some(None),
        });
        if let Some(cause) = silent {
            let effect = "the Service's load balancer may be there, so none is made elsewhere";
            return Err(cause.map(|cause| cause.with("effect", effect)));
        }
        holders = having(ProbeResult::Namesake);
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

fn undecided(world: &World, message: impl AsRef<str>, fix: impl Into<Fix>) -> Finding {
    Finding::new(Code::BalancerCloudUnknown, message, fix)
        .with("clouds with load balancers", abridged(&world.balancer_clouds.all))
}

fn unknown_wish(world: &World, name: &str) -> Finding {
    let message = if world.accounts.iter().any(|one| one.profile.cloud.is_called(name)) {
        format!("cloud {name:?} has no load balancers")
    } else {
        format!("no cloud is named {name:?}")
    };
    undecided(world, message, format!("correct the annotation {}", keys::CLOUD))
}

fn nameless() -> Finding {
    let message = format!("annotation {} is ignored, as only --config gives clouds names", keys::CLOUD);
    Finding::new(Code::AnnotationUnknown, message, "remove it")
}

impl<'w> ServicePlacement<'w> {
    fn new(cloud: &'w CloudId, intent: Intent) -> Self {
        Self { cloud, intent, objections: Vec::new(), other: None }
    }

    /// The patch that records the chosen cloud on the Service, if one is needed. It ends the probing of all clouds,
    /// even if the chosen one is not answering right now.
    pub fn record_cloud(&self, service: &Service) -> Option<ServicePlan> {
        let mut plan = ServicePlan::default();
        self.annotate(service, &mut plan);
        (service.has_finalizer && !plan.patch.is_empty()).then_some(plan)
    }

    pub(super) fn annotate(&self, service: &Service, plan: &mut ServicePlan) {
        plan.patch.annotate(service, keys::SERVED_CLOUD, self.cloud.name());
        // A person may have set `served-in` to the other cloud of a move. The record must then stop naming that cloud.
        let is_own = |name: &mut String| self.cloud.is_called(name);
        let mut record = plan.patch.record.clone().unwrap_or_else(|| service.record.clone());
        if record.as_mut().and_then(|record| record.other_cloud.take_if(is_own)).is_some() {
            plan.patch.set_record(service, record);
        }
    }

    /// Adds the Findings from the other cloud of a move, so that they are reported on the Service.
    pub fn add_objections(&mut self, findings: &[Finding]) {
        let Some(other) = &self.other else { return };
        let effect = match other.intent {
            Intent::Serve => format!(
                "the Service stays in cloud {:?} until its load balancer in cloud {:?} serves",
                self.cloud, other.cloud
            ),
            Intent::Release => format!("a load balancer of the Service is left in cloud {:?}", other.cloud),
        };
        self.objections.extend(findings.iter().map(|finding| finding.clone().with("effect", &effect)));
    }

    /// Adds what a provider cannot know to its assessment: a second controller, the objections, and other clouds'
    /// Nodes.
    pub(super) fn complete<'n>(&self, assessment: &mut Assessment<'n>, request: &Request<'_, 'n>) {
        let Request { service, nodes, world, now, .. } = *request;
        let rival = service
            .rival
            .as_ref()
            .filter(|_| !request.is_moving())
            .and_then(|rival| rival.finding(world, now));
        assessment.findings.extend(rival.map(|(finding, _)| finding));
        assessment.findings.extend(self.objections.clone());
        if let Some(rows) = assessment.targets.as_mut().filter(|_| !nodes.elsewhere().is_empty()) {
            let row =
                |&node| TargetRow { node, status: TargetStatus::Excluded("it is in another cloud".into()) };
            rows.extend(nodes.elsewhere().iter().map(row));
            rows.sort_by_key(|row| &row.node.name);
        }
    }
}
