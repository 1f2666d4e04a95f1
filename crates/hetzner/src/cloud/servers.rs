//! The servers of NodeGroups. A name is unique in the project, so a repeat cannot make a second one.

use std::sync::Arc;

use kubemoor_core::cloud::{CloudError, ErrorKind, WriteError};
use kubemoor_core::label;
use kubemoor_core::servers::{
    HetznerServers, MadeServer, ServerMark, ServerRecord, ServersSpec, Shape, Sighting,
};
use kubemoor_provider::{Mould, Order, ServerMaker, async_trait};
use serde_json::{Value, json};

use super::api::requests::{HcloudRequest, NewServer};
use super::api::{HcloudApi, HcloudError, HcloudServer, ServerType};
use super::describe::CloudConventions;

const MAX_USER_DATA_BYTES: usize = 32 << 10;

pub(super) struct CloudServers {
    pub api: Arc<HcloudApi>,
    pub conventions: Arc<CloudConventions>,
}

struct CloudMould<'a> {
    servers: &'a CloudServers,
    spec: &'a ServersSpec,
    own: HetznerServers,
    server_type: ServerType,
}

fn mark_of(server: &HcloudServer) -> Option<ServerMark> {
    ServerMark::read(|key| server.labels.get(key).map(String::as_str))
}

pub(super) fn made(server: &HcloudServer) -> Option<Box<MadeServer>> {
    let mark = mark_of(server)?;
    let price = server.server_type.as_ref().zip(server.location.as_ref());
    let price = price.and_then(|(kind, location)| kind.monthly_price(&location.name));
    Some(Box::new(MadeServer {
        mark,
        fault: None,
        cost: price.map(|price| format!("{price:.2} a month, also while it is off")),
    }))
}

fn sighting(server: &HcloudServer) -> Sighting {
    Sighting { id: server.id.to_string(), name: server.name.clone(), uuid: None, mark: mark_of(server) }
}

fn number(id: &str) -> Result<u64, CloudError> {
    id.parse().map_err(|_| CloudError::new(ErrorKind::Misconfigured, format!("{id:?} is no server ID")))
}

fn refusal(error: &HcloudError) -> WriteError {
    let fix = match &*error.code {
        "uniqueness_error" => return WriteError::Stale(error.text()),
        "resource_unavailable" | "placement_error" => {
            "choose another type or zone, or wait; Kubemoor keeps trying"
        }
        "resource_limit_exceeded" => "make room, or ask Hetzner for a higher limit",
        "protected" => "turn off the server's delete protection",
        "forbidden" | "token_readonly" => "use a token that may write",
        "conflict" | "locked" => "wait; Kubemoor keeps trying",
        _ => "correct what the answer names in the group's servers",
    };
    WriteError::refused(format!("Hetzner answers {}", error.text()), fix)
}

#[async_trait]
impl ServerMaker for CloudServers {
    async fn prepare<'a>(&'a self, spec: &'a ServersSpec) -> Result<Box<dyn Mould + 'a>, WriteError> {
        let unknown = || {
            WriteError::refused(
                format!("there is no server type {:?}", spec.server_type),
                "correct servers.type",
            )
        };
        let server_type = self.api.server_type(&spec.server_type).await?.ok_or_else(unknown)?;
        Ok(Box::new(CloudMould {
            servers: self,
            spec,
            own: spec.hetzner.clone().unwrap_or_default(),
            server_type,
        }))
    }

    async fn find(&self, record: &ServerRecord, mark: &ServerMark) -> Result<Option<Sighting>, CloudError> {
        Ok(self.api.servers_named(&record.name).await?.iter().map(sighting).find(|seen| seen.bears(mark)))
    }

    async fn read(&self, id: &str) -> Result<Option<Sighting>, CloudError> {
        Ok(self.api.server(number(id)?).await?.as_ref().map(sighting))
    }

    async fn destroy(&self, record: &ServerRecord, _: &ServerMark) -> Result<(), WriteError> {
        let request = HcloudRequest::DeleteServer(number(record.id.as_deref().unwrap_or_default())?);
        match self.api.start(&request).await? {
            Err(error) if error.code != "not_found" => Err(refusal(&error)),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Mould for CloudMould<'_> {
    fn shape(&self) -> Shape {
        let ServerType { name, cores, memory, disk, architecture } = &self.server_type;
        let region = self.spec.zone.as_deref().and_then(label::to_value);
        Shape {
            cpus: *cores,
            memory_bytes: (memory * f64::from(1 << 30)) as u64,
            disk_bytes: Some((disk * 1e9) as u64),
            architecture: Some(if architecture == "arm" { "arm64" } else { "amd64" }.to_owned()),
            zone: self.servers.conventions.zone_in(region.as_deref()),
            region,
            instance_type: label::to_value(name),
            ..Shape::default()
        }
    }

    /// Its actions are not followed. If one fails, the server disappears or never joins, and is replaced.
    async fn create(&self, order: &Order<'_>) -> Result<Sighting, WriteError> {
        let text = |bytes| str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_USER_DATA_BYTES);
        let unfit = || {
            WriteError::refused(
                "Hetzner takes only text of at most 32 KiB as user data",
                "shorten it, and do not compress it",
            )
        };
        let user_data = order.user_data.map(|bytes| text(bytes).ok_or_else(unfit)).transpose()?;
        let own = &self.own;
        let labels: Value = own.labels.clone().into_iter().chain(order.mark.labels()).collect();
        let mut body = json!({
            "name": order.record.name,
            "server_type": self.server_type.name,
            "image": self.spec.image,
            "labels": labels,
            "ssh_keys": own.ssh_keys,
            "networks": own.networks,
            "firewalls": own.firewalls.iter().map(|id| json!({"firewall": id})).collect::<Value>(),
            "public_net": {"enable_ipv4": own.public_ipv4.unwrap_or(true), "enable_ipv6": own.public_ipv6.unwrap_or(true)},
        });
        self.spec.zone.iter().for_each(|location| body["location"] = json!(location));
        own.placement_group.iter().for_each(|id| body["placement_group"] = json!(id));
        user_data.iter().for_each(|text| body["user_data"] = json!(text));
        let started = self.servers.api.start(&HcloudRequest::CreateServer(NewServer(body))).await?;
        let server = started.map_err(|error| refusal(&error))?.server;
        Ok(sighting(
            &server.ok_or_else(|| CloudError::new(ErrorKind::BadAnswer, "the answer names no server"))?,
        ))
    }
}
