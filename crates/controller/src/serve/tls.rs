use std::path::{Path, PathBuf};
use std::sync::Arc;

use kubemoor_cloud::config::{Environment, Place, Sources};
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

/// The certificate of the HTTPS port.
pub struct Certificate {
    first: TlsAcceptor,
    files: Option<(PathBuf, PathBuf)>,
}

impl Certificate {
    /// Made in memory, as the Go controllers do. Probes do not check it.
    pub fn self_signed() -> Result<Self, String> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()]);
        let rcgen::CertifiedKey { cert, signing_key } = made.map_err(|error| error.to_string())?;
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        Ok(Self { first: acceptor(vec![cert.into()], key.into())?, files: None })
    }

    pub fn from_files(chain: &Path, key: &Path) -> Result<Self, String> {
        Ok(Self { first: read(chain, key)?, files: Some((chain.to_owned(), key.to_owned())) })
    }

    /// Files are read for each connection, which is rare, so that a renewed certificate is used.
    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let renewed = self.files.as_ref().and_then(|(chain, key)| read(chain, key).ok());
        renewed.unwrap_or_else(|| self.first.clone())
    }
}

fn read(chain: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let certificates = read_pem(chain, ("--tls-cert-file", "certificate"), |pem| {
        CertificateDer::pem_slice_iter(pem).collect()
    })?;
    acceptor(certificates, read_pem(key, ("--tls-private-key-file", "key"), PrivateKeyDer::from_pem_slice)?)
}

/// Within the limit of a config file.
fn read_pem<T>(
    path: &Path,
    (flag, what): (&str, &str),
    parse: impl Fn(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, String> {
    let mut sources = Sources::new(Environment::default());
    let parsed = sources.read(path, &Place::named(flag)).and_then(|text| parse(text.as_bytes()).ok());
    let causes: String = sources.into_parts().0.iter().map(|error| format!(": {}", error.message)).collect();
    parsed.ok_or_else(|| format!("{flag} names no readable PEM {what}{causes}"))
}

fn acceptor(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<TlsAcceptor, String> {
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config
        .map(|config| Arc::new(config).into())
        .map_err(|error| format!("the serving certificate cannot be used: {error}"))
}
