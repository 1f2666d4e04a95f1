//! Registers the node plugin with the kubelet and serves its health, in place of two sidecars.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures::stream;
use kubemoor_core::printable;
use tokio::sync::watch;
use tonic::transport::Server;
use tonic::{Request, Response, Result};

use self::proto::registration_server::{Registration, RegistrationServer};
use self::proto::{InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse};
use crate::{authority, server};

mod proto {
    tonic::include_proto!("pluginregistration");
}

pub struct Registrar {
    driver: &'static str,
    /// The CSI socket, as the kubelet sees it.
    endpoint: String,
    /// The kubelet's `plugins_registry`, as the plugin sees it.
    directory: PathBuf,
    /// Why the plugin is not registered, if it is not.
    obstacle: watch::Sender<Option<String>>,
}

impl Registrar {
    pub fn new(driver: &'static str, endpoint: String, directory: PathBuf) -> Arc<Self> {
        let obstacle =
            watch::Sender::new(Some("the plugin waits for its Node's topology; see its log".to_owned()));
        Arc::new(Self { driver, endpoint, directory, obstacle })
    }

    /// Offers the plugin to the kubelet until `shutdown`. The kubelet itself retries a registration that fails.
    pub async fn offer(self: Arc<Self>, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let socket = self.directory.join(format!("{}-reg.sock", self.driver));
        let waiting =
            format!("the kubelet has not called; check that it watches {}", self.directory.display());
        self.obstacle.send_replace(Some(waiting));
        let listener = server::bind(&socket)?;
        let incoming = stream::poll_fn(|context| {
            listener
                .poll_accept(context)
                .map(|accepted| Some(accepted.map(|(client, _)| authority::removed_from(client))))
        });
        tokio::select! {
            ended = Server::builder().serve_with_incoming(RegistrationServer::from_arc(self), incoming) => ended.map_err(io::Error::other)?,
            () = shutdown => {}
        }
        // This tells the kubelet that the plugin has gone.
        std::fs::remove_file(socket)
    }
}

/// `/healthz` answers while the process does. `/readyz` also needs the registration, if the plugin does that itself.
pub fn health(registrar: Option<Arc<Registrar>>) -> Router {
    let readiness = async move || match registrar.and_then(|registrar| registrar.obstacle.borrow().clone()) {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, obstacle + "\n"),
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness))
}

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>> {
        Ok(Response::new(PluginInfo {
            r#type: "CSIPlugin".to_owned(),
            name: self.driver.to_owned(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".to_owned()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        let obstacle =
            (!plugin_registered).then(|| printable(&format!("the kubelet refuses the plugin: {error}")));
        match &obstacle {
            Some(obstacle) => tracing::error!("{obstacle}"),
            None => tracing::info!("registered with the kubelet"),
        }
        self.obstacle.send_replace(obstacle);
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
