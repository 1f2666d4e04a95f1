//! Finds out where clients reach the API server.

use std::net::IpAddr;

use kubemoor_core::certificates::ApiServerAddresses;
use serde::Deserialize;

use crate::{ApiError, Cluster};

const NAME: &str = "kubernetes";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<IpAddr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EndpointSlice {
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Deserialize)]
struct Endpoint {
    addresses: Vec<String>,
}

impl Cluster {
    pub async fn api_server_addresses(&self) -> Result<ApiServerAddresses, ApiError> {
        let service: Option<Service> = self.objects("/api/v1/namespaces/default/services").get(NAME).await?;
        let slice: Option<EndpointSlice> =
            self.objects("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices").get(NAME).await?;
        let endpoints = slice.and_then(|slice| slice.endpoints).into_iter().flatten();
        Ok(ApiServerAddresses {
            service: service.unwrap_or_default().spec.cluster_ips,
            hosts: endpoints.flat_map(|endpoint| endpoint.addresses).chain([self.host.to_string()]).collect(),
        })
    }
}
