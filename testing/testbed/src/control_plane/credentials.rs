//! The API server's keys, and kubeconfigs that trust them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::json;

use crate::{ScratchDir, hex};

pub(super) const CA_CERT: &str = "ca.crt";
pub(super) const SERVING_CERT: &str = "serving.crt";
pub(super) const SERVING_KEY: &str = "serving.key";
pub(super) const SIGNING_KEY: &str = "service-account.key";
pub(super) const VERIFYING_KEY: &str = "service-account.pub";
pub(super) const TOKENS: &str = "tokens.csv";

const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

/// Writes the server's keys, and returns the administrator's token.
///
/// The keys are elliptic: the RSA ones that the server would make for itself slow its start.
pub(super) fn generate(dir: &ScratchDir) -> Result<String> {
    let ca_key = KeyPair::generate()?;
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "testbed CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    dir.write(CA_CERT, ca.self_signed(&ca_key)?.pem())?;

    let serving_key = KeyPair::generate()?;
    let serving = CertificateParams::new(["127.0.0.1".to_owned()])?;
    dir.write(SERVING_CERT, serving.signed_by(&serving_key, &Issuer::new(ca, ca_key))?.pem())?;
    dir.write(SERVING_KEY, serving_key.serialize_pem())?;

    let signing_key = KeyPair::generate()?;
    dir.write(SIGNING_KEY, signing_key.serialize_pem())?;
    dir.write(VERIFYING_KEY, signing_key.public_key_pem())?;

    let token = hex::random()?;
    dir.write(TOKENS, format!("{token},admin,admin,system:masters\n"))?;
    Ok(token)
}

/// Writes a kubeconfig for `token`, and makes a client from it.
pub(super) async fn connect(
    dir: &ScratchDir,
    user: &str,
    url: &str,
    token: &str,
) -> Result<(PathBuf, Client)> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
        "clusters": [{
            "name": "testbed",
            "cluster": {"server": url, "certificate-authority": dir.path().join(CA_CERT)},
        }],
        "users": [{"name": user, "user": {"token": token}}],
    });
    let path = dir.write(&format!("{user}.kubeconfig"), format!("{kubeconfig:#}\n"))?;

    let options = KubeConfigOptions::default();
    let mut config = Config::from_custom_kubeconfig(Kubeconfig::read_from(&path)?, &options).await?;
    config.proxy_url = None;
    config.connect_timeout = Some(CLIENT_TIMEOUT);
    config.read_timeout = Some(CLIENT_TIMEOUT);
    config.write_timeout = Some(CLIENT_TIMEOUT);
    Ok((path, Client::try_from(config)?))
}
