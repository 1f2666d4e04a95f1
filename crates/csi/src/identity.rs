use tonic::{Request, Response, Result};

use crate::proto::plugin_capability::{Service, Type, VolumeExpansion, service, volume_expansion};
use crate::proto::{
    GetPluginCapabilitiesRequest, GetPluginCapabilitiesResponse, GetPluginInfoRequest, GetPluginInfoResponse,
    PluginCapability, ProbeRequest, ProbeResponse, identity_server,
};

/// The CSI Identity service. It is the same for the controller and the node plugin, as CSI requires.
pub(crate) struct IdentityService {
    pub driver: &'static str,
}

#[tonic::async_trait]
impl identity_server::Identity for IdentityService {
    async fn get_plugin_info(
        &self,
        _: Request<GetPluginInfoRequest>,
    ) -> Result<Response<GetPluginInfoResponse>> {
        Ok(Response::new(GetPluginInfoResponse {
            name: self.driver.to_owned(),
            vendor_version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<GetPluginCapabilitiesRequest>,
    ) -> Result<Response<GetPluginCapabilitiesResponse>> {
        let capabilities = [
            Type::Service(Service { r#type: service::Type::ControllerService.into() }),
            Type::Service(Service { r#type: service::Type::VolumeAccessibilityConstraints.into() }),
            Type::VolumeExpansion(VolumeExpansion { r#type: volume_expansion::Type::Online.into() }),
        ];
        let capabilities = capabilities.map(|kind| PluginCapability { r#type: Some(kind) }).into();
        Ok(Response::new(GetPluginCapabilitiesResponse { capabilities }))
    }

    /// Always ready: a failed probe would only restart the plugin, which cannot fix a cloud outage or a missing label.
    async fn probe(&self, _: Request<ProbeRequest>) -> Result<Response<ProbeResponse>> {
        Ok(Response::new(ProbeResponse { ready: Some(true) }))
    }
}
