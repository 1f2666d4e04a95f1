//! The servers of NodeGroups. Nova makes their ports and boot volumes, and deletes them too.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kubemoor_core::cloud::{CloudError, ErrorKind, WriteError};
use kubemoor_core::servers::{OpenStackServers, ServerMark, ServerRecord, ServersSpec, Shape, Sighting};
use kubemoor_core::{Uuid, abridged, label};
use kubemoor_provider::{Mould, Order, ServerMaker, async_trait};
use kubemoor_support::http::StatusCode;
use serde_json::{Value, json};

use crate::api::nova::NovaServer;
use crate::api::servers::FlavorDetails;
use crate::api::{OpenStackApi, Rejection};
use crate::vocabulary;

/// Its base64 may have 65,535 characters.
const MAX_USER_DATA_BYTES: usize = 49_149;

pub(crate) struct Nova {
    pub api: Arc<OpenStackApi>,
    pub region: Option<String>,
}

struct NovaMould<'a> {
    nova: &'a Nova,
    spec: &'a ServersSpec,
    own: OpenStackServers,
    flavor: FlavorDetails,
    image: String,
}

pub(crate) fn mark_of(server: &NovaServer) -> Option<ServerMark> {
    ServerMark::read(|key| server.metadata.get(key).map(String::as_str))
}

fn sighting(server: &NovaServer) -> Option<Sighting> {
    let name = server.name.clone().filter(|_| !["DELETED", "SOFT_DELETED"].contains(&&*server.status))?;
    Some(Sighting { id: server.id.to_ascii_lowercase(), name, uuid: None, mark: mark_of(server) })
}

#[async_trait]
impl ServerMaker for Nova {
    async fn prepare<'a>(&'a self, spec: &'a ServersSpec) -> Result<Box<dyn Mould + 'a>, WriteError> {
        let (wanted, mut flavors) = (&spec.server_type, self.api.flavor_details().await?);
        let Some(at) =
            flavors.iter().position(|flavor| flavor.name == *wanted || flavor.id.as_ref() == Some(wanted))
        else {
            let names = abridged(flavors.iter().map(|flavor| &flavor.name));
            return Err(WriteError::refused(
                format!("there is no flavor {wanted:?}, only {names}"),
                "correct servers.type",
            ));
        };
        let image = if Uuid::parse(&spec.image).is_some() {
            spec.image.clone()
        } else {
            match &*self.api.images_named(&spec.image).await? {
                [only] => only.id.clone(),
                images => {
                    let cause = format!("{} images have the name {:?}", images.len(), spec.image);
                    return Err(WriteError::refused(cause, "set servers.image to an image's ID"));
                }
            }
        };
        let own = spec.openstack.clone().unwrap_or_default();
        Ok(Box::new(NovaMould { nova: self, spec, own, flavor: flavors.swap_remove(at), image }))
    }

    async fn find(&self, record: &ServerRecord, mark: &ServerMark) -> Result<Option<Sighting>, CloudError> {
        Ok(self
            .api
            .servers_like(&record.name)
            .await?
            .iter()
            .filter_map(sighting)
            .find(|seen| seen.bears(mark)))
    }

    async fn read(&self, id: &str) -> Result<Option<Sighting>, CloudError> {
        match self.api.server(id).await? {
            Some(NovaServer { name: None, .. }) => {
                Err(CloudError::new(ErrorKind::BadAnswer, format!("the cell of server {id} is down")))
            }
            server => Ok(server.as_ref().and_then(sighting)),
        }
    }

    async fn destroy(&self, record: &ServerRecord, _: &ServerMark) -> Result<(), WriteError> {
        match self.api.delete_server(record.id.as_deref().unwrap_or_default()).await? {
            Ok(()) | Err(Rejection { status: StatusCode::NOT_FOUND, .. }) => Ok(()),
            Err(Rejection { status: StatusCode::CONFLICT, detail }) => {
                Err(WriteError::refused(detail, "unlock the server"))
            }
            Err(Rejection { detail, .. }) => {
                Err(WriteError::refused(detail, "give the user the role member"))
            }
        }
    }
}

impl NovaMould<'_> {
    fn body(&self, order: &Order<'_>) -> Value {
        let own = &self.own;
        let metadata = own.metadata.clone().into_iter().chain(order.mark.labels());
        let each = |key: &str, values: &[String]| {
            (!values.is_empty()).then(|| values.iter().map(|value| json!({key: value})).collect::<Value>())
        };
        let root_volume = own.root_volume.as_ref().map(|volume| {
            let mut mapping = json!({
                "boot_index": 0, "source_type": "image", "uuid": self.image,
                "destination_type": "volume", "volume_size": volume.size_gib, "delete_on_termination": true,
            });
            volume.volume_type.iter().for_each(|kind| mapping["volume_type"] = json!(kind));
            json!([mapping])
        });
        let fields = [
            ("name", Some(json!(order.record.name))),
            ("flavorRef", Some(json!(self.flavor.id))),
            ("imageRef", root_volume.is_none().then(|| json!(self.image))),
            ("block_device_mapping_v2", root_volume),
            ("metadata", Some(metadata.collect())),
            ("networks", each("uuid", &own.networks)),
            ("security_groups", each("name", &own.security_groups)),
            ("key_name", own.key_name.clone().map(Value::from)),
            ("availability_zone", self.spec.zone.clone().map(Value::from)),
            ("config_drive", own.config_drive.then_some(json!(true))),
            ("user_data", order.user_data.map(|bytes| json!(STANDARD.encode(bytes)))),
        ];
        let server: Value = fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let hints = own.server_group.as_ref().map(|group| ("os:scheduler_hints", json!({"group": group})));
        [("server", server)].into_iter().chain(hints).collect()
    }
}

#[async_trait]
impl Mould for NovaMould<'_> {
    fn shape(&self) -> Shape {
        let FlavorDetails { id, name, vcpus, ram, disk } = &self.flavor;
        let disk = self.own.root_volume.as_ref().map_or(*disk, |volume| volume.size_gib.into());
        Shape {
            cpus: *vcpus,
            memory_bytes: ram.saturating_mul(1 << 20),
            disk_bytes: (disk > 0).then(|| disk.saturating_mul(1 << 30)),
            region: self.nova.region.as_deref().and_then(label::to_value),
            zone: self.spec.zone.as_deref().and_then(label::to_value),
            instance_type: vocabulary::value_of(Some(name), id.as_deref()),
            ..Shape::default()
        }
    }

    async fn create(&self, order: &Order<'_>) -> Result<Sighting, WriteError> {
        if order.user_data.is_some_and(|bytes| bytes.len() > MAX_USER_DATA_BYTES) {
            let cause = format!("Nova takes at most {MAX_USER_DATA_BYTES} bytes of user data");
            return Err(WriteError::refused(cause, "shorten it, or compress it with gzip"));
        }
        let has_volume_type =
            self.own.root_volume.as_ref().is_some_and(|volume| volume.volume_type.is_some());
        let microversion = has_volume_type.then_some("2.67");
        match self.nova.api.create_server(&self.body(order), microversion).await? {
            Ok(id) => {
                let (name, mark) = (order.record.name.clone(), Some(order.mark.clone()));
                Ok(Sighting { id: id.to_ascii_lowercase(), name, uuid: None, mark })
            }
            // Nova's complaint about the body as a whole quotes it.
            Err(Rejection { detail, .. })
                if detail.contains("user_data") || detail.contains("attribute server.") =>
            {
                Err(WriteError::refused(
                    "Nova refuses the form of the request",
                    "check the user data, and servers.openstack",
                ))
            }
            Err(Rejection { status: StatusCode::FORBIDDEN, detail }) => Err(WriteError::refused(
                detail,
                "if it names a quota, raise that or make room; else see what the answer asks for",
            )),
            Err(Rejection { detail, .. }) => {
                Err(WriteError::refused(detail, "correct what the answer names in the group's servers"))
            }
        }
    }
}
