use std::path::Path;

use reqwest::{Certificate, ClientBuilder, Identity};

use crate::config::{Place, Sources};

/// Whom to trust, and who we are.
#[derive(Clone, Default)]
pub struct Tls {
    /// Replaces the system's roots. Empty for plain HTTP, which then needs no roots on disk.
    pub roots: Option<Vec<Certificate>>,
    pub insecure: bool,
    pub identity: Option<Identity>,
}

impl Tls {
    /// The system's roots if `is_https`, else none.
    pub fn for_scheme(is_https: bool) -> Self {
        Self { roots: (!is_https).then(Vec::new), ..Self::default() }
    }

    /// Trusts the certificates in a PEM file, and no others.
    pub fn trust_file(&mut self, sources: &mut Sources, path: &Path, named_at: &Place) {
        let Some(pem) = sources.read(path, named_at) else { return };
        match Certificate::from_pem_bundle(pem.as_bytes()) {
            Ok(roots) if !roots.is_empty() => self.roots = Some(roots),
            _ => sources.error(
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
        self.identity = Identity::from_pem(format!("{key}\n{certificate}").as_bytes()).ok();
        if self.identity.is_none() {
            let fix = "give a PEM certificate and its PEM key, with no passphrase";
            sources.error(named_at, "the client certificate or its key cannot be read", fix);
        }
    }

    pub(super) fn configure(self, mut builder: ClientBuilder) -> ClientBuilder {
        if let Some(identity) = self.identity {
            builder = builder.identity(identity);
        }
        match self.roots {
            _ if self.insecure => builder.tls_danger_accept_invalid_certs(true),
            Some(roots) => builder.tls_certs_only(roots),
            None => builder,
        }
    }
}
