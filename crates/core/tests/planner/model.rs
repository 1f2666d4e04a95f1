//! A small cloud, and the loop's part played by hand.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use kubemoor_core::cloud::{AccountId, CloudId};
use kubemoor_core::cloud::{
    CloudError, ErrorKind, Instance, InstanceLookup, InstanceRef, Inventory, Listing, NodeConventions, Power,
    PowerReading, PowerSwitch, Profile, Question, Reason, Scope, SwitchAttempt,
};
use kubemoor_core::cluster::{Leftovers, LeftoversAnswer, Node, Readiness, Taint, Volumes};
use kubemoor_core::keys::Topology;
use kubemoor_core::nodes::{self, LeftoversRequest, NodePlan};
use kubemoor_core::{Address, Code, FailoverMode, Settings, Uuid, World, keys};

pub const ZONES: [&str; 3] = ["a", "b", "c"];

#[derive(Debug, Default)]
pub struct Toy {
    pub sort_order: Vec<IpNet>,
}

impl NodeConventions for Toy {
    fn read_provider_id(&self, provider_id: &str, _: &Node) -> Option<InstanceRef> {
        provider_id.strip_prefix("toy://").map(|id| InstanceRef::Id(id.to_owned()))
    }

    fn provider_ids(&self, instance: &Instance) -> Vec<String> {
        vec![format!("toy://{}", instance.id)]
    }

    fn sort_order(&self) -> &[IpNet] {
        &self.sort_order
    }

    fn address_advice(&self) -> &'static str {
        "plug it in"
    }
}

/// How a read of the cloud can go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Error,
    /// The credentials are for a project in which nothing of ours exists.
    OtherProject,
    /// Lists leave out this instance; a direct read finds it.
    Omits(u8),
    /// Lists leave out this instance; a direct read may not see it.
    Hides(u8),
}

#[derive(Default)]
pub struct Account {
    pub instances: BTreeMap<String, Instance>,
    pub fault: Option<Fault>,
}

pub struct Model {
    pub world: World,
    pub settings: Settings,
    pub now: Timestamp,
    /// By account ID.
    pub accounts: BTreeMap<&'static str, Account>,
    pub direct_reads: usize,
    /// Such as `0 off`.
    pub switched: Vec<String>,
    /// What every Node holds. `None` if the role may not list it.
    pub leftovers: Option<Leftovers>,
}

fn uuid(n: u8) -> Option<Uuid> {
    Uuid::parse(&format!("{:032x}", 1 + u32::from(n)))
}

pub fn ip(n: u8) -> IpAddr {
    [192, 0, 2, n].into()
}

pub fn instance(n: u8) -> Instance {
    Instance {
        id: n.to_string(),
        name: format!("m{n}"),
        uuid: uuid(n),
        power: Power::Running,
        region: Some("r".into()),
        zone: Some(ZONES[0].into()),
        instance_type: Some("small".into()),
        addresses: vec![Address::internal(ip(n))],
        ips: vec![ip(n)],
        ..Instance::default()
    }
}

/// The Node of [`instance`], as its kubelet registers it.
pub fn joining(n: u8) -> Node {
    Node {
        name: format!("m{n}"),
        uid: format!("uid-{n}"),
        system_uuid: uuid(n),
        taints: vec![Taint::no_schedule(keys::UNINITIALIZED_TAINT)],
        addresses: vec![Address::hostname(&format!("m{n}"))],
        readiness: Readiness::Ready,
        ..Node::default()
    }
}

pub fn in_service(n: u8, readiness: Readiness) -> Node {
    Node { provider_id: Some(format!("toy://{n}")), taints: Vec::new(), readiness, ..joining(n) }
}

pub fn profile(id: &str) -> Profile {
    Profile {
        id: AccountId::new(id),
        cloud: id.split_once(':').map_or(CloudId::UNNAMED, |(cloud, _)| CloudId::named(cloud)),
        title: id.to_owned(),
        noun: "machine",
        uuid_is_certain: true,
        can_switch_power: true,
        id_form: "toy://<ID>".into(),
        scope_advice: "look".into(),
        conventions: Arc::new(Toy::default()),
    }
}

impl Account {
    fn list(&self) -> Result<Listing, CloudError> {
        let is_listed = |instance: &&Instance| match self.fault {
            Some(Fault::Omits(n) | Fault::Hides(n)) => instance.id != n.to_string(),
            fault => fault.is_none(),
        };
        if self.fault == Some(Fault::Error) {
            return Err(CloudError::new(ErrorKind::BadAnswer, "500"));
        }
        let instances = self.instances.values().filter(is_listed).cloned().collect();
        let mut listing = Listing::new(Scope::Anonymous { prefix: "toy-".into() }, instances);
        listing.vocabulary.extend(ZONES.map(|zone| (Topology::Zone, zone.to_owned())));
        Ok(listing)
    }

    fn read_power(&self, id: &str) -> Result<PowerReading, CloudError> {
        match self.instances.get(id).filter(|_| self.fault != Some(Fault::Error)) {
            Some(&Instance { power: Power::Stopped, uuid, .. }) => {
                Ok(PowerReading::Off { uuid, evidence: "off".into() })
            }
            Some(&Instance { power: Power::Running, uuid, .. }) => Ok(PowerReading::Running { uuid }),
            Some(_) => Ok(PowerReading::NotOff("on".into())),
            None => Err(CloudError::new(ErrorKind::BadAnswer, "500")),
        }
    }

    fn look_up(&self, id: &str) -> Result<InstanceLookup, CloudError> {
        match (self.fault, self.instances.get(id)) {
            (Some(Fault::Error), _) => Err(CloudError::new(ErrorKind::BadAnswer, "500")),
            (Some(Fault::OtherProject), _) | (_, None) => Ok(InstanceLookup::Gone("404".into())),
            (Some(Fault::Hides(n)), _) if id == n.to_string() => {
                Ok(InstanceLookup::Hidden(Reason::because("403", "grant")))
            }
            (_, Some(instance)) => Ok(InstanceLookup::Present { uuid: instance.uuid }),
        }
    }
}

impl Model {
    /// One account, `main`, with these instances.
    pub fn new(instances: impl IntoIterator<Item = Instance>) -> Self {
        let mut model = Self {
            world: World::default(),
            settings: Settings { failover: FailoverMode::Off, ..Settings::default() },
            now: Timestamp::UNIX_EPOCH,
            accounts: BTreeMap::new(),
            direct_reads: 0,
            switched: Vec::new(),
            leftovers: Some(Leftovers::default()),
        };
        model.world.cluster.volumes = Volumes::Known(BTreeMap::new());
        model.add_account("main", instances);
        model
    }

    pub fn add_account(&mut self, id: &'static str, instances: impl IntoIterator<Item = Instance>) {
        let instances = instances.into_iter().map(|instance| (instance.id.clone(), instance)).collect();
        self.accounts.insert(id, Account { instances, fault: None });
        self.world.set_accounts(self.accounts.keys().map(|id| profile(id)));
    }

    pub fn account(&mut self, id: &str) -> &mut Account {
        self.accounts.get_mut(id).unwrap()
    }

    pub fn put(&mut self, node: Node) {
        self.now += Duration::from_millis(1);
        self.world.cluster.upsert(node, self.now);
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.world.cluster.node(name)
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        if let Some(mut node) = self.node(name).cloned() {
            edit(&mut node);
            self.put(node);
        }
    }

    pub fn list(&mut self) {
        for (id, account) in &self.accounts {
            match account.list() {
                Ok(listing) => self.world.record_inventory(profile(id), Inventory::new(listing, self.now)),
                Err(error) => self.world.record_failure(&profile(id).id, error),
            }
        }
    }

    pub fn plan(&self, name: &str) -> NodePlan {
        nodes::plan(&self.world, &self.settings, self.node(name).unwrap(), self.now)
    }

    pub fn codes(&self, name: &str) -> Vec<Code> {
        self.plan(name).findings.iter().map(|finding| finding.code).collect()
    }

    /// Plans each Node once, and does what the plan says. Every plan is held to two invariants.
    pub fn reconcile(&mut self) {
        for name in self.world.cluster.nodes().map(|node| node.name.clone()).collect::<Vec<_>>() {
            let (before, plan) = (self.node(&name).unwrap().clone(), self.plan(&name));
            let Some(after) = plan.applied_to(&before) else {
                self.world.cluster.remove(&name);
                continue;
            };
            assert!(
                plan.waiting || !after.is_uninitialized() || !plan.findings.is_empty(),
                "silently stuck: {after:#?}"
            );
            self.world.cluster.upsert(after, self.now);
            let second = self.plan(&name);
            assert!(!second.has_changes(), "after {plan:#?} comes {second:#?}");

            if !plan.seeks_proof {
                self.world.reads.forget_node(&name);
            }
            if let Some(request) = plan.leftovers {
                let answer = self.leftovers.clone().map_or(LeftoversAnswer::Forbidden, |left| {
                    let own = (request == LeftoversRequest::OfThisNode).then(|| (name.clone(), left));
                    LeftoversAnswer::Listed(own.into_iter().collect())
                });
                self.world.leftovers.record(answer, self.now);
            }
            for request in plan.reads {
                let account = &self.accounts[request.account.as_str()];
                let witness = request.witness.as_ref().map(|witness| account.look_up(&witness.id));
                let verdict = match request.question {
                    Question::IsGone => request.judge(account.look_up(&request.subject.id), witness),
                    Question::IsOff => request.judge_power(account.read_power(&request.subject.id)),
                };
                self.world.reads.record(&request, verdict, self.now);
                self.direct_reads += 1;
            }
            if let Some(PowerSwitch { account, instance, is_on, intent, .. }) = plan.switch {
                let (power, word) = if is_on { (Power::Running, "on") } else { (Power::Stopped, "off") };
                self.account(account.as_str()).instances.get_mut(&instance).unwrap().power = power;
                self.switched.push(format!("{instance} {word}"));
                self.world.reads.forget_node(&name);
                self.world
                    .switches
                    .insert(name, SwitchAttempt { intent, is_on, outcome: Some((self.now, Ok(()))) });
            }
        }
    }

    /// Lets this many periods pass.
    pub fn run(&mut self, periods: u32) {
        for _ in 0..periods {
            self.now += self.settings.period;
            self.list();
            // A read, the write that it leads to, and the call that follows that write.
            for _ in 0..3 {
                self.reconcile();
            }
        }
    }
}
