use std::path::{Path, PathBuf};
use std::sync::Arc;

use kubemoor_core::Invalid;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

/// Reads the text of the file that a flag names.
pub type ReadText = fn(&Path, &str) -> Result<String, Invalid>;

/// The certificate of the HTTPS port.
pub struct ServingCertificate {
    first: TlsAcceptor,
    files: Option<PemFiles>,
}

struct PemFiles {
    chain: PathBuf,
    key: PathBuf,
    read_text: ReadText,
}

impl ServingCertificate {
    /// Made in memory, as the Go controllers do. Probes do not check it.
    pub fn self_signed() -> Result<Self, String> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()]);
        let rcgen::CertifiedKey { cert, signing_key } = made.map_err(|error| error.to_string())?;
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        Ok(Self { first: acceptor(vec![cert.into()], key.into())?, files: None })
    }

    pub fn from_files(chain: &Path, key: &Path, read_text: ReadText) -> Result<Self, String> {
        let files = PemFiles { chain: chain.to_owned(), key: key.to_owned(), read_text };
        Ok(Self { first: files.read()?, files: Some(files) })
    }

    /// Files are read for each connection, which is rare, so that a renewed certificate is used.
    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let renewed = self.files.as_ref().and_then(|files| files.read().ok());
        renewed.unwrap_or_else(|| self.first.clone())
    }
}

impl PemFiles {
    fn read(&self) -> Result<TlsAcceptor, String> {
        let parse_chain = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect();
        let chain = self.read_one(&self.chain, "--tls-cert-file", "certificate", parse_chain)?;
        acceptor(
            chain,
            self.read_one(&self.key, "--tls-private-key-file", "key", PrivateKeyDer::from_pem_slice)?,
        )
    }

    fn read_one<T>(
        &self,
        path: &Path,
        flag: &str,
        what: &str,
        parse: impl Fn(&[u8]) -> Result<T, pem::Error>,
    ) -> Result<T, String> {
        let problem = format!("{flag} names no readable PEM {what}");
        match (self.read_text)(path, flag) {
            Ok(text) => parse(text.as_bytes()).map_err(|_| problem),
            Err(Invalid(errors)) => {
                let causes: String = errors.iter().map(|error| format!(": {}", error.message)).collect();
                Err(problem + &causes)
            }
        }
    }
}

fn acceptor(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<TlsAcceptor, String> {
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config
        .map(|config| Arc::new(config).into())
        .map_err(|error| format!("the serving certificate cannot be used: {error}"))
}
