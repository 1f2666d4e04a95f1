//! Making a volume. Its name is unique in the project, so a repeat cannot make a second one.

use kubemoor_provider::volumes::first_attachment::{BLANK, ORIGIN};
use kubemoor_provider::volumes::{
    CreateRequest, CreatedVolume, GIB, Refusal, Result, VolumeContext, VolumeError,
};

use super::attachment::was_never_attached;
use super::backend::{HetznerVolumes, refused, size_for};
use super::config::LOCATION_VARIABLE;
use super::parameters::{ClassParameters, FORMAT_OPTIONS};
use super::{LOCATION_KEY, topology};
use crate::cloud::api::requests::HcloudRequest;
use crate::cloud::api::{HcloudAction, HcloudVolume, Started};

pub(super) const CREATION: &str = "create_volume";

impl HetznerVolumes {
    pub async fn create_volume(&self, request: &CreateRequest) -> Result<CreatedVolume> {
        if request.source.is_some() {
            let fix = "remove the claim's dataSource, and copy the data in a pod";
            return Err(VolumeError::invalid("Hetzner can neither clone a volume nor snapshot it", fix));
        }
        let (class, size) = (ClassParameters::read(&request.parameters)?, size_for(request.size)?);
        let (location, labels) = (self.location(request).await?, class.labels(&self.config.extra_labels));
        self.pace().await;

        let creation = HcloudRequest::CreateVolume {
            name: volume_name(&request.name),
            size,
            location: location.clone(),
            labels,
        };
        let (volume, is_blank) = match self.api.start(&creation).await? {
            Ok(Started { volume: Some(volume), action: Some(action), .. }) => {
                self.check_made(&volume, &self.api.end_of(action).await?).await?;
                self.unattached.lock().await.insert(volume.id);
                (volume, true)
            }
            Ok(_) => self.adopt(request, &location).await?,
            Err(error) if error.code == "uniqueness_error" => self.adopt(request, &location).await?,
            Err(error) => return Err(refused(&error).during(format!("making {size} GiB in {location}"))),
        };
        let mut context = VolumeContext::from([(FORMAT_OPTIONS.to_owned(), class.format_options)]);
        context.extend(is_blank.then(|| (ORIGIN.to_owned(), BLANK.to_owned())));
        Ok(CreatedVolume {
            id: volume.id.to_string(),
            size: volume.size.saturating_mul(GIB),
            context,
            topologies: vec![topology(&volume.location.name, self.config.says_provided_by)],
        })
    }

    /// The volume that an earlier try has made, and whether it is still blank.
    async fn adopt(&self, request: &CreateRequest, location: &str) -> Result<(HcloudVolume, bool)> {
        let name = &volume_name(&request.name);
        let volume = self.api.volumes(Some(name)).await?.into_iter().find(|volume| volume.name == *name);
        let volume =
            volume.ok_or_else(|| VolumeError::busy(format!("the name {name} is taken, by no volume yet")))?;
        let may_be_there = volume.location.name == location
            || locations(request).any(|allowed| *allowed == volume.location.name);
        if !may_be_there || !request.size.admits(volume.size.saturating_mul(GIB)) {
            let cause = format!("volume {name} exists, with {} GiB in {}", volume.size, volume.location.name);
            let fix = "make the claim anew; `kubemoor volume list` then shows the volume that is left over";
            return Err(VolumeError::new(Refusal::Conflict, cause, fix));
        }
        let (actions, _) = self.settle(volume.id).await?;
        if volume.status != "available" {
            let creation = actions.iter().find(|action| action.command == CREATION);
            let creation =
                creation.ok_or_else(|| VolumeError::busy(format!("volume {name} is {}", volume.status)))?;
            self.check_made(&volume, creation).await?;
        }
        Ok((volume, was_never_attached(&actions)))
    }

    /// Removes a volume whose creation has failed, so that the next try can begin afresh.
    async fn check_made(&self, volume: &HcloudVolume, creation: &HcloudAction) -> Result<()> {
        let Some(failure) = creation.failure() else { return Ok(()) };
        let failure = refused(&failure).during(format!("making volume {}", volume.name));
        match self.perform(&HcloudRequest::DeleteVolume(volume.id)).await? {
            Err(error) if error.code != "not_found" => Err(failure.refused_as(Refusal::Unavailable)),
            _ => Err(failure),
        }
    }

    async fn location(&self, request: &CreateRequest) -> Result<String> {
        if request.topologies().next().is_some() {
            return locations(request).next().cloned().ok_or_else(|| {
                let fix =
                    "check the class's allowedTopologies, and that the node plugin runs on the pod's Node";
                VolumeError::invalid(format!("the request's topology has no {LOCATION_KEY}"), fix)
            });
        }
        let server = match (&self.config.location, &self.config.own_server) {
            (Some(location), _) => return Ok(location.clone()),
            (None, (Some(id), _)) => self.api.server(*id).await?,
            (None, (None, Some(name))) => {
                self.api.servers().await?.items.into_iter().find(|one| one.name == *name)
            }
            (None, (None, None)) => None,
        };
        server.and_then(|server| server.location).map(|location| location.name).ok_or_else(|| {
            VolumeError::invalid(
                "the request names no location",
                format!("set {LOCATION_VARIABLE} on the controller"),
            )
        })
    }
}

fn locations(request: &CreateRequest) -> impl Iterator<Item = &String> {
    request.topologies().filter_map(|segments| segments.get(LOCATION_KEY))
}

/// CSI allows longer names than Hetzner does, and more characters. Such a name is cut down, and a hash keeps it unique.
fn volume_name(requested: &str) -> String {
    const MAX_BYTES: usize = 64;
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_allowed = |c: &char| is_plain(*c) || "-_.".contains(*c);
    let has_plain_ends = requested.starts_with(is_plain) && requested.ends_with(is_plain);
    if requested.len() <= MAX_BYTES && has_plain_ends && requested.chars().all(|c| is_allowed(&c)) {
        return requested.to_owned();
    }
    let hex = kubemoor_support::fingerprint(requested, 12);
    let stem = requested.chars().filter(is_allowed).skip_while(|c| !is_plain(*c)).take(MAX_BYTES - hex.len());
    stem.chain(hex.chars()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_hetzner_would_refuse_is_changed() {
        assert_eq!(volume_name("pvc-1.a_b"), "pvc-1.a_b");
        assert_eq!(volume_name("-a+b").len(), "ab".len() + 24);
        let [first, second] = ["1", "2"].map(|end| volume_name(&("a".repeat(127) + end)));
        assert!(first.len() == 64 && first != second);
    }
}
