//! Nova's side of attaching a volume.

use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Attempt, CatalogCall, CatalogService, OpenStackApi, body};

const ATTACHMENTS: &str = "os-volume_attachments";

fn call<'a>(operation: &'static str, path: &'a [&'a str]) -> CatalogCall<'a> {
    CatalogCall::new(CatalogService::Compute, operation, path)
}

impl OpenStackApi {
    /// Nova lists an attachment from the moment that it accepts it until the detach is over. A server that is gone has
    /// none.
    pub async fn nova_has(&self, server: &str, volume: &str) -> Result<bool, CloudError> {
        let path = ["servers", server, ATTACHMENTS, volume];
        Ok(self.find::<IgnoredAny>(call("get_volume_attachment", &path), "volumeAttachment").await?.is_some())
    }

    pub async fn attach_volume(&self, server: &str, volume: &str, is_multi_attach: bool) -> Attempt {
        let (path, json) =
            (["servers", server, ATTACHMENTS], json!({"volumeAttachment": {"volumeId": volume}}));
        let call = call("attach_volume", &path).version(is_multi_attach.then_some("2.60"));
        Ok(self.attempt(Method::POST, call, Some(&json)).await?.map(drop))
    }

    pub async fn detach_volume(&self, server: &str, volume: &str) -> Attempt {
        let path = ["servers", server, ATTACHMENTS, volume];
        Ok(self.attempt(Method::DELETE, call("detach_volume", &path), None).await?.map(drop))
    }

    /// The ID of the server's latest request of this kind, by which an administrator finds why it failed.
    pub async fn latest_request(&self, server: &str, action: &str) -> Result<Option<String>, CloudError> {
        #[derive(Deserialize)]
        struct Actions {
            #[serde(rename = "instanceActions")]
            newest_first: Vec<Action>,
        }
        #[derive(Deserialize)]
        struct Action {
            action: String,
            request_id: String,
        }
        let path = ["servers", server, "os-instance-actions"];
        let actions: Actions = body(&self.get(call("list_server_actions", &path)).await?)?;
        Ok(actions.newest_first.into_iter().find(|one| one.action == action).map(|one| one.request_id))
    }
}
