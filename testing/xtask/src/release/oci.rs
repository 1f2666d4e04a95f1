//! Image archives in the OCI layout, which containerd, Docker, Podman and skopeo read.

use std::fs;
use std::path::Path;

use anyhow::Result;
use kubemoor_testbed::{ScratchDir, sha256};
use serde_json::{Value, json};

use super::binary::Architecture;
use super::{VERSION, put, tar};
use crate::controller::ALLOCATOR_SETTING;

pub struct Layer {
    pub compressed: Vec<u8>,
    /// The digest before compression.
    diff_id: String,
}

impl Layer {
    pub async fn of(dir: &Path) -> Result<Self> {
        let scratch = ScratchDir::new()?;
        let packed = scratch.path().join("layer.tar");
        tar::pack(dir, &packed).await?;
        let diff_id = format!("sha256:{}", sha256(fs::read(&packed)?));
        Ok(Self { compressed: tar::compress(&packed).await?, diff_id })
    }
}

pub struct Image<'a> {
    pub repository: &'a str,
    pub description: &'a str,
    pub architecture: Architecture,
    pub entrypoint: &'a str,
    pub layers: &'a [&'a Layer],
}

impl Image<'_> {
    /// Writes the archive, whole or not at all.
    pub async fn write(&self, archive: &Path) -> Result<()> {
        let scratch = ScratchDir::new()?;
        let dir = scratch.path().join("layout");
        let store = |kind: &str, bytes: &[u8]| -> Result<(String, Value)> {
            let digest = sha256(bytes);
            let path = format!("blobs/sha256/{digest}");
            put(&dir.join(&path), bytes)?;
            let media_type = format!("application/vnd.oci.image.{kind}");
            Ok((
                path,
                json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": bytes.len()}),
            ))
        };
        let (config_path, config) = store("config.v1+json", self.config().to_string().as_bytes())?;
        let (layer_paths, layers): (Vec<_>, Vec<_>) = self
            .layers
            .iter()
            .map(|layer| store("layer.v1.tar+gzip", &layer.compressed))
            .collect::<Result<_>>()?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config,
            "layers": layers,
        });
        let (_, mut manifest) = store("manifest.v1+json", manifest.to_string().as_bytes())?;

        let name = format!("{}:{VERSION}", self.repository);
        manifest["platform"] = json!({"os": "linux", "architecture": self.architecture.name});
        manifest["annotations"] =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});
        put(&dir.join("index.json"), json!({"schemaVersion": 2, "manifests": [manifest]}).to_string())?;
        put(&dir.join("oci-layout"), json!({"imageLayoutVersion": "1.0.0"}).to_string())?;
        // For `docker load`.
        let docker = json!([{"Config": config_path, "RepoTags": [name], "Layers": layer_paths}]);
        put(&dir.join("manifest.json"), docker.to_string())?;

        let partial = archive.with_added_extension("partial");
        tar::pack(&dir, &partial).await?;
        Ok(fs::rename(partial, archive)?)
    }

    /// It names no user, as the Go programs' images name none: their manifests may rely on root to read a
    /// Secret or a file of the host. The chart chooses one.
    fn config(&self) -> Value {
        let diff_ids: Vec<_> = self.layers.iter().map(|layer| &layer.diff_id).collect();
        json!({
            "os": "linux",
            "architecture": self.architecture.name,
            "config": {
                "Entrypoint": [self.entrypoint],
                "Env": ["PATH=/usr/sbin:/usr/bin", format!("{}={}", ALLOCATOR_SETTING.0, ALLOCATOR_SETTING.1)],
                "Labels": {
                    "org.opencontainers.image.title": self.repository.rsplit('/').next(),
                    "org.opencontainers.image.description": self.description,
                    "org.opencontainers.image.version": VERSION,
                },
            },
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        })
    }
}
