//! Nova servers. Each call returns once its effect can be read back from Nova.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};

use super::Project;
use super::session::text;
use crate::wait_for;

const TIMEOUT: Duration = Duration::from_secs(180);

/// A server that has become ACTIVE.
#[derive(Clone, Debug)]
pub struct Server {
    /// Its ID, which a guest would see as its system UUID.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Its fixed address on the network `private`.
    pub address: IpAddr,
}

/// An `m1.small` server to create on the project's network.
#[must_use]
pub struct ServerBuilder<'a> {
    project: &'a Project,
    name: String,
    metadata: BTreeMap<String, String>,
    tags: Vec<String>,
}

impl ServerBuilder<'_> {
    /// Sets a metadata key.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Creates the server, and waits until it is ACTIVE.
    pub async fn create(self) -> Result<Server> {
        let Self { project, name, metadata, tags } = self;
        let fields = json!({
            "name": name,
            "imageRef": project.cloud.seed.image,
            "flavorRef": project.cloud.seed.flavor,
            "networks": [{"uuid": project.network}],
            "metadata": metadata,
            "tags": tags,
        });
        let id =
            text(&project.session.create(&project.cloud.endpoints.nova, "server", fields).await?, "/id")?;
        let server = project.wait_for_status(&id, "ACTIVE").await?;
        Ok(Server { id, name, address: text(&server, "/addresses/private/0/addr")?.parse()? })
    }
}

impl Project {
    /// Describes a server to create.
    pub fn server(&self, name: impl Into<String>) -> ServerBuilder<'_> {
        ServerBuilder { project: self, name: name.into(), metadata: BTreeMap::new(), tags: Vec::new() }
    }

    /// The server as Nova shows it to this project, or `None` if Nova answers 404.
    pub async fn show_server(&self, id: &str) -> Result<Option<Value>> {
        Ok(self.session.find(&self.server_url(id)).await?.map(|mut answer| answer["server"].take()))
    }

    /// The server's user data, which Nova shows only to the administrator.
    pub async fn user_data(&self, id: &str) -> Result<Vec<u8>> {
        let shown = self.cloud.admin.get(&self.server_url(id)).await?;
        Ok(BASE64_STANDARD.decode(text(&shown, "/server/OS-EXT-SRV-ATTR:user_data")?)?)
    }

    /// Gives the server a floating IP from the network `public`.
    pub async fn add_floating_ip(&self, server: &Server) -> Result<IpAddr> {
        let neutron = format!("{}/v2.0", self.cloud.endpoints.neutron);
        let ports = self.session.get(&format!("{neutron}/ports?device_id={}", server.id)).await?;
        let fields = json!({
            "floating_network_id": self.cloud.seed.external_network,
            "port_id": text(&ports, "/ports/0/id")?,
        });
        let address =
            text(&self.session.create(&neutron, "floatingip", fields).await?, "/floating_ip_address")?;

        // Nova answers from a cache, which it refreshes when Neutron's notice arrives.
        wait_for(&format!("Nova to show {address}"), TIMEOUT, async || {
            let shown = &self.show_server(&server.id).await?.unwrap_or_default()["addresses"]["private"];
            ensure!(shown.as_array().into_iter().flatten().any(|entry| entry["addr"] == address), "{shown}");
            Ok(())
        })
        .await?;
        Ok(address.parse()?)
    }

    /// Sets one key of the server's metadata.
    pub async fn set_metadata(&self, server: &Server, key: &str, value: &str) -> Result<()> {
        let url = format!("{}/metadata", self.server_url(&server.id));
        self.session.send(Method::POST, &url, Some(json!({"metadata": {key: value}}))).await.map(drop)
    }

    /// Stops the server, and waits until it is SHUTOFF.
    pub async fn stop_server(&self, server: &Server) -> Result<()> {
        self.act(server, json!({"os-stop": null}), "SHUTOFF").await
    }

    /// Starts a stopped server, and waits until it is ACTIVE.
    pub async fn start_server(&self, server: &Server) -> Result<()> {
        self.act(server, json!({"os-start": null}), "ACTIVE").await
    }

    /// Deletes the server, and waits until Nova answers 404.
    pub async fn delete_server(&self, server: &Server) -> Result<()> {
        self.session.send(Method::DELETE, &self.server_url(&server.id), None).await?;
        wait_for(&format!("server {} to be gone", server.name), TIMEOUT, async || {
            let shown = self.show_server(&server.id).await?;
            ensure!(shown.is_none(), "it is {}", shown.unwrap_or_default()["status"]);
            Ok(())
        })
        .await
    }

    /// Sends a server action, and waits until the server has this status and no task.
    pub async fn act(&self, server: &Server, action: Value, status: &str) -> Result<()> {
        let url = format!("{}/action", self.server_url(&server.id));
        self.session.send(Method::POST, &url, Some(action)).await?;
        self.wait_for_status(&server.id, status).await.map(drop)
    }

    pub(super) async fn wait_for_status(&self, id: &str, wanted: &str) -> Result<Value> {
        let server = wait_for(&format!("server {id} to be {wanted}"), TIMEOUT, async || {
            let server = self.show_server(id).await?.unwrap_or_default();
            let (status, task) = (&server["status"], &server["OS-EXT-STS:task_state"]);
            ensure!(
                status == "ERROR" || (status == wanted && task.is_null()),
                "it is {status}, doing {task}"
            );
            Ok(server)
        })
        .await?;
        ensure!(server["status"] == wanted, "server {id} failed: {}", server["fault"]);
        Ok(server)
    }

    fn server_url(&self, id: &str) -> String {
        format!("{}/servers/{id}", self.cloud.endpoints.nova)
    }
}
