//! For `explain`: follows a volume from its claim to the instance's disk slot, or the other way.

use crate::snapshot::{Claim, PersistentVolume, VolumeAttachment};
use kubemoor_core::abridged;
use kubemoor_core::cloud::DiskPresence;
use kubemoor_core::cluster::Node;

use crate::Object;
use crate::checks::drivers::{csi_node, volumes_by_node};
use crate::checks::volumes::describe;
use crate::input::DoctorInput;
use crate::object::gibibytes;
use crate::report::Story;
use crate::volumes::{Followed, Seat};

fn attachment_state(attachment: Option<&VolumeAttachment>) -> String {
    match attachment {
        None => "none",
        Some(VolumeAttachment { deleted: Some(_), detach_error: Some(_), .. }) => "fails to detach",
        Some(VolumeAttachment { deleted: Some(_), .. }) => "detaching",
        Some(VolumeAttachment { is_attached: true, .. }) => "attached",
        Some(VolumeAttachment { attach_error: Some(_), .. }) => "fails to attach",
        Some(_) => "attaching",
    }
    .to_owned()
}

fn slot(one: &Followed<'_>, seat: Option<Seat<'_>>) -> String {
    match seat.filter(|seat| seat.was_read() && one.disk.is_some()) {
        Some(seat) => one.held_at(seat).map_or("none".to_owned(), describe),
        None => "?".to_owned(),
    }
}

pub(crate) fn whereabouts(one: &Followed<'_>) -> String {
    match one.disk.map(|(_, disk)| &disk.presence) {
        Some(DiskPresence::Present { bytes, place }) => format!("{} {place}", gibibytes(*bytes)),
        Some(DiskPresence::Gone(_)) => "it does not exist".to_owned(),
        Some(DiskPresence::Hidden { .. } | DiskPresence::Unreachable(_)) => "it cannot be listed".to_owned(),
        None => "?".to_owned(),
    }
}

pub(super) fn add_to_claim(input: &DoctorInput, claim: &Claim, story: &mut Story) {
    let followed = input.followed();
    let Some(one) = followed.iter().find(|one| Some(&one.volume.name) == claim.volume.as_ref()) else {
        return;
    };
    story.fact("class", abridged(&claim.class));
    story.fact("used as", if claim.is_block { "a raw block device" } else { "a filesystem" });
    story.fact("access", abridged(&claim.access_modes));
    add_disk(input, one, story);
}

pub(super) fn tell_volume(input: &DoctorInput, volume: &PersistentVolume) -> Story {
    let mut story = Story::of(Object::new("PersistentVolume", "", &volume.name));
    let claim =
        volume.claim.as_ref().map(|(namespace, name)| Object::new("PersistentVolumeClaim", namespace, name));
    story.fact("claim", abridged(claim.iter().map(Object::key)));
    story.parts.extend(claim);
    story.fact("driver", volume.csi.as_ref().map_or("it is no CSI volume", |source| &source.driver));
    if let Some(confined) = &volume.confined {
        let nodes =
            input.world.cluster.nodes().filter(|node| confined.admits(&node.name, |key| node.label(key)));
        story.fact("Nodes that can use it", abridged(nodes.map(|node| &node.name)));
    }
    if let Some(one) = input.followed().iter().find(|one| one.volume.name == volume.name) {
        add_disk(input, one, &mut story);
    }
    story
}

fn add_disk(input: &DoctorInput, one: &Followed<'_>, story: &mut Story) {
    story.fact("stage Secret", abridged(&one.source.stage_secret));
    story.fact("handle", &one.source.handle);
    story.fact("disk", one.disk_name());
    story.fact("in the cloud", whereabouts(one));
    story.fact("reclaim policy", &one.volume.reclaim_policy);

    let seats = input.seats();
    let mut others: Vec<_> = one.holders().iter().collect();
    let mut rows = Vec::new();
    for attachment in &one.attachments {
        let seat = seats.get(&*attachment.node).copied();
        let holder = seat.and_then(|seat| one.held_at(seat));
        others.retain(|other| holder.is_none_or(|holder| holder.instance != other.instance));
        let instance = holder.map_or("-".to_owned(), |holder| holder.title.clone());
        rows.push([attachment.node.clone(), attachment_state(Some(attachment)), instance, slot(one, seat)]);
    }
    for holder in others {
        let is_its = |seat: &Seat<'_>| seat.instance == holder.instance && one.held_at(*seat).is_some();
        let node = seats.iter().find(|(_, seat)| is_its(seat)).map_or("-", |(name, _)| name);
        rows.push([node.to_owned(), attachment_state(None), holder.title.clone(), describe(holder)]);
    }
    story.table(&["NODE", "ATTACHMENT", "HELD BY", "SLOT"], rows);
}

pub(super) fn add_to_class(input: &DoctorInput, claims: &[&Claim], story: &mut Story) {
    let mut followed = input.followed();
    followed.retain(|one| claims.iter().any(|claim| claim.volume.as_ref() == Some(&one.volume.name)));
    let seats = input.seats();
    let row = |one: &Followed<'_>| {
        let nodes = one.attachments.iter().map(|attachment| {
            let slot = slot(one, seats.get(&*attachment.node).copied());
            format!("{} ({}, {slot})", attachment.node, attachment_state(Some(attachment)))
        });
        [one.object().key(), one.disk_name().to_owned(), whereabouts(one), abridged(nodes)]
    };
    story.table(&["CLAIM", "DISK", "IN THE CLOUD", "NODE"], followed.iter().map(row));
}

pub(super) fn add_to_node(input: &DoctorInput, node: &Node, story: &mut Story) {
    for (driver, known) in
        input.drivers_in_use().into_iter().filter_map(|driver| Some((driver, csi_node(input, node)?)))
    {
        let state =
            known.registration(driver).map(|registration| format!("registered as {}", registration.node_id));
        story.fact("CSI driver", format!("{driver}, {}", state.as_deref().unwrap_or("not registered")));
    }
    let (followed, seat) = (input.followed(), input.seat_of(node));
    let row = |one: &Followed<'_>| {
        let migration = if one.pins(node, seat) { "blocks it" } else { "-" };
        let attachment = attachment_state(one.attachment_to(node));
        [one.object().key(), one.disk_name().to_owned(), attachment, slot(one, seat), migration.to_owned()]
    };
    let own = volumes_by_node(input, &followed).remove(&*node.name).unwrap_or_default();
    story.table(&["CLAIM", "DISK", "ATTACHMENT", "SLOT", "MIGRATION"], own.into_iter().map(row));
}
