//! ISO images on a storage.

use kubemoor_core::cloud::CloudError;
use serde::Deserialize;

use super::{ProxmoxApi, Task, data};

impl ProxmoxApi {
    /// Their volume IDs.
    pub async fn isos(&self, host: &str, storage: &str) -> Result<Vec<String>, CloudError> {
        #[derive(Deserialize)]
        struct Iso {
            volid: String,
        }
        let path = ["nodes", host, "storage", storage, "content"];
        let isos: Vec<Iso> = data(&self.session.get("isos", &path, &[("content", "iso")]).await?)?;
        Ok(isos.into_iter().map(|iso| iso.volid).collect())
    }

    /// It replaces a file of the same name.
    pub async fn upload_iso(
        &self,
        host: &str,
        storage: &str,
        name: &str,
        image: &[u8],
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "storage", storage, "upload"];
        Task::named_in(&self.session.upload("upload_iso", &path, &[("content", "iso")], (name, image)).await?)
    }
}
