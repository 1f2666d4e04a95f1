//! Making and deleting servers.

use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::Method;
use kubemoor_support::lenient::scalar;
use serde::Deserialize;
use serde_json::Value;

use super::nova::NovaServer;
use super::{Attempt, CatalogCall, CatalogService, OpenStackApi, object_in};

#[derive(Deserialize)]
pub struct FlavorDetails {
    #[serde(default, deserialize_with = "scalar")]
    pub id: Option<String>,
    pub name: String,
    pub vcpus: u32,
    /// In MiB.
    pub ram: u64,
    /// In GiB.
    pub disk: u64,
}

#[derive(Deserialize)]
pub struct Named {
    pub id: String,
    pub name: Option<String>,
}

fn call<'a>(operation: &'static str, path: &'a [&'a str]) -> CatalogCall<'a> {
    CatalogCall::new(CatalogService::Compute, operation, path)
}

impl OpenStackApi {
    pub async fn flavor_details(&self) -> Result<Vec<FlavorDetails>, CloudError> {
        self.list(call("list_flavors", &["flavors", "detail"]), "flavors", None, &mut Vec::new()).await
    }

    /// The base microversion relays this to Glance.
    pub async fn images_named(&self, name: &str) -> Result<Vec<Named>, CloudError> {
        let mut images: Vec<Named> = self
            .whole_list(call("list_images", &["images"]).query(&[("name", name)]), "images", None)
            .await?;
        images.retain(|image| image.name.as_deref() == Some(name));
        Ok(images)
    }

    /// Nova takes `name` for a regular expression, so others may be among them.
    pub async fn servers_like(&self, name: &str) -> Result<Vec<NovaServer>, CloudError> {
        self.whole_list(
            call("list_servers", &["servers", "detail"]).query(&[("name", name)]),
            "servers",
            None,
        )
        .await
    }

    /// Returns the server's ID.
    pub async fn create_server(&self, body: &Value, microversion: Option<&str>) -> Attempt<String> {
        match self
            .attempt(Method::POST, call("create_server", &["servers"]).version(microversion), Some(body))
            .await?
        {
            Ok(answer) => Ok(Ok(object_in::<Named>(&answer, "server")?.id)),
            Err(rejection) => Ok(Err(rejection)),
        }
    }

    pub async fn delete_server(&self, id: &str) -> Attempt {
        Ok(self.attempt(Method::DELETE, call("delete_server", &["servers", id]), None).await?.map(drop))
    }
}
