use std::path::Path;
use std::sync::Arc;

use kubemoor_tls::Trust;
use reqwest::ClientBuilder;
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::config::{Place, Sources};

/// The certificates to trust, and the client certificate to present.
#[derive(Clone, Default)]
pub struct Tls {
    pub roots: Roots,
    pub insecure: bool,
    pub identity: Option<ClientIdentity>,
}

#[derive(Clone, Default)]
pub enum Roots {
    #[default]
    System,
    /// For plain HTTP, which then needs no roots on disk.
    None,
    File(Arc<Trust>),
}

/// A client certificate with its key, in reqwest's form and in rustls'.
#[derive(Clone)]
pub struct ClientIdentity(reqwest::Identity, Arc<CertifiedKey>);

impl ClientIdentity {
    fn from_pem(certificate: &str, key: &str) -> Option<Self> {
        let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>().ok()?;
        let der = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?;
        let certified = CertifiedKey::from_der(chain, der, &default_provider()).ok()?;
        Some(Self(
            reqwest::Identity::from_pem(format!("{key}\n{certificate}").as_bytes()).ok()?,
            certified.into(),
        ))
    }
}

impl Tls {
    /// The system's roots if `is_https`, else none.
    pub fn for_scheme(is_https: bool) -> Self {
        Self { roots: if is_https { Roots::System } else { Roots::None }, ..Self::default() }
    }

    /// Trusts the certificates in a PEM file, and no others.
    pub fn trust_file(&mut self, sources: &mut Sources, path: &Path, named_at: &Place) {
        let Some(pem) = sources.read(path, named_at) else { return };
        match Trust::from_pem(pem.as_bytes()) {
            Some(trust) => self.roots = Roots::File(trust.into()),
            None => sources.error(
                named_at,
                format!("{} holds no certificate", path.display()),
                "give a PEM file, which begins with -----BEGIN CERTIFICATE-----",
            ),
        }
    }

    /// Presents a client certificate.
    pub fn identify_with(&mut self, sources: &mut Sources, certificate: &Path, key: &Path, named_at: &Place) {
        let (Some(certificate), Some(key)) =
            (sources.read(certificate, named_at), sources.read(key, named_at))
        else {
            return;
        };
        self.identity = ClientIdentity::from_pem(&certificate, &key);
        if self.identity.is_none() {
            let fix = "give a PEM certificate and its PEM key, with no passphrase";
            sources.error(named_at, "the client certificate or its key cannot be read", fix);
        }
    }

    pub(super) fn configure(self, mut builder: ClientBuilder) -> Result<ClientBuilder, rustls::Error> {
        if let Some(ClientIdentity(identity, _)) = &self.identity {
            builder = builder.identity(identity.clone());
        }
        Ok(match self.roots {
            _ if self.insecure => builder.tls_danger_accept_invalid_certs(true),
            Roots::System => builder,
            Roots::None => builder.tls_certs_only([]),
            // reqwest takes a verifier only as part of a whole configuration.
            Roots::File(trust) => {
                let config = ClientConfig::builder_with_provider(default_provider().into());
                let config = config.with_safe_default_protocol_versions()?;
                let config = config.dangerous().with_custom_certificate_verifier(trust);
                builder.tls_backend_preconfigured(match self.identity {
                    Some(ClientIdentity(_, key)) => {
                        config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
                    }
                    None => config.with_no_client_auth(),
                })
            }
        })
    }
}
