//! The volumes of CSI drivers: each with its claim, its attachments and its disk.

use std::collections::{BTreeMap, HashMap};

use crate::snapshot::{CsiSource, PersistentVolume, VolumeAttachment};
use kubemoor_core::Finding;
use kubemoor_core::cloud::{AccountId, DiskAddress, DiskReport, DiskSurvey, Holder};
use kubemoor_core::cluster::Node;
use kubemoor_core::nodes;

use crate::Object;
use crate::input::{DoctorInput, DriverRules};

pub(crate) struct Followed<'c> {
    pub volume: &'c PersistentVolume,
    pub source: &'c CsiSource,
    /// The disk's address, or what is wrong with the volume handle.
    pub address: Result<DiskAddress, Finding>,
    pub attachments: Vec<&'c VolumeAttachment>,
    /// With the ID of its account. `None` if no account was asked, or none has its region.
    pub disk: Option<(&'c AccountId, &'c DiskReport)>,
}

/// A Node's instance, in an account that was asked about disks.
#[derive(Clone, Copy)]
pub(crate) struct Seat<'c> {
    pub account: &'c AccountId,
    pub instance: &'c str,
    pub survey: &'c DiskSurvey,
}

impl DoctorInput {
    pub(crate) fn rules_of(&self, driver: &str) -> Option<&'static DriverRules> {
        Some(&self.cloud_of_driver(driver)?.csi_rules)
    }

    pub(crate) fn finds_nodes_by_name(&self, driver: &str) -> bool {
        self.rules_of(driver).is_some_and(|rules| rules.finds_nodes_by_name)
    }

    /// The known CSI drivers that a StorageClass or a volume names.
    pub(crate) fn drivers_in_use(&self) -> Vec<&'static str> {
        let is_used = |driver: &&str| {
            let mut sources = self.snapshot.volumes.iter().filter_map(|volume| volume.csi.as_ref());
            self.snapshot.classes.iter().any(|class| class.provisioner == *driver)
                || sources.any(|source| source.driver == *driver)
        };
        self.clouds.iter().map(|cloud| cloud.csi_driver).filter(is_used).collect()
    }

    pub(crate) fn followed<'c>(&'c self) -> Vec<Followed<'c>> {
        let mut attachments = HashMap::<&str, Vec<_>>::new();
        for one in self.snapshot.attachments.iter() {
            attachments.entry(&one.volume).or_default().push(one);
        }
        let follow = |volume: &'c PersistentVolume| {
            let PersistentVolume { name, csi: Some(source), .. } = volume else { return None };
            let address = match self.rules_of(&source.driver) {
                Some(rules) => (rules.address)(&source.handle),
                None => Ok(DiskAddress { name: source.handle.clone(), host: None }),
            };
            let disk = self
                .disks
                .iter()
                .find_map(|(account, survey)| Some((account, survey.disks.get(&source.handle)?)));
            let attachments = attachments.remove(&**name).unwrap_or_default();
            Some(Followed { volume, source, address, attachments, disk })
        };
        self.snapshot.volumes.iter().filter_map(follow).collect()
    }

    pub(crate) fn seat_of(&self, node: &Node) -> Option<Seat<'_>> {
        let found = nodes::identify(&self.world, node)?;
        let (account, survey) = self.disks.get_key_value(&found.account.profile.id)?;
        Some(Seat { account, instance: &found.instance.id, survey })
    }

    /// By the Node's name.
    pub(crate) fn seats(&self) -> BTreeMap<&str, Seat<'_>> {
        self.world.cluster.nodes().filter_map(|node| Some((&*node.name, self.seat_of(node)?))).collect()
    }
}

impl Seat<'_> {
    pub fn was_read(&self) -> bool {
        self.survey.obstacles.contains_key(self.instance)
    }
}

impl<'c> Followed<'c> {
    /// Findings are put on the claim, as that is what people know a volume by.
    pub fn object(&self) -> Object {
        match &self.volume.claim {
            Some((namespace, name)) => Object::new("PersistentVolumeClaim", namespace, name),
            None => Object::new("PersistentVolume", "", &self.volume.name),
        }
    }

    pub fn disk_name(&self) -> &str {
        self.address.as_ref().map_or(&self.source.handle, |address| &address.name)
    }

    pub fn holders(&self) -> &'c [Holder] {
        self.disk.map_or(&[], |(_, disk)| &disk.holders)
    }

    pub fn held_at(&self, seat: Seat<'_>) -> Option<&'c Holder> {
        let is_same_account = self.disk.is_some_and(|(account, _)| account == seat.account);
        self.holders().iter().find(|holder| is_same_account && holder.instance == seat.instance)
    }

    pub fn attachment_to(&self, node: &Node) -> Option<&'c VolumeAttachment> {
        self.attachments.iter().copied().find(|attachment| attachment.node == node.name)
    }

    /// Whether the volume pins the Node's instance to its host. If the cloud was not read, the volume handle decides.
    pub fn pins(&self, node: &Node, seat: Option<Seat<'_>>) -> bool {
        match seat.filter(|seat| seat.was_read() && self.disk.is_some()) {
            Some(seat) => self.held_at(seat).is_some_and(|holder| holder.is_pinned),
            None => {
                self.address.as_ref().is_ok_and(|address| address.host.is_some())
                    && self.attachment_to(node).is_some_and(|attachment| attachment.is_attached)
            }
        }
    }
}
