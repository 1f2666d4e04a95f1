//! The check of a server's certificate against a CA file, for clouds and the API server.
//!
//! Go trusts a server whose own certificate is in the CA file. rustls does not if that certificate is marked
//! as a CA, as a plain `openssl req -x509` marks it, or if its issuer is not in the file.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Trusts what the certificates of a CA file have signed, and those certificates themselves.
#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
    file: Option<PathBuf>,
}

impl Trust {
    /// Returns `None` if the text holds no usable certificate.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::new(CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().ok()?)
    }

    /// Returns `None` if none of them is usable. As in Go, one that cannot be parsed is skipped.
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into());
        Some(Self { chains: chains.build().ok()?, certificates, file: None })
    }

    /// Reads `file` again for each new connection, so that a rotated CA needs no restart. While the file is
    /// unusable, the first certificates count.
    #[must_use]
    pub fn following(self, file: Option<PathBuf>) -> Self {
        Self { file, ..self }
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }
}

/// Whether the error is about the chain alone. webpki checks the dates before it raises either of these.
fn is_about_the_chain(error: &CertificateError) -> bool {
    *error == CertificateError::UnknownIssuer || is_marked_as_ca(error)
}

/// Whether a server's certificate was refused because it is marked as a CA.
pub fn is_marked_as_ca(error: &CertificateError) -> bool {
    matches!(error, CertificateError::Other(other) if other.to_string().contains("CaUsedAsEndEntity"))
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let reread = self.file.as_ref().and_then(|file| Self::from_pem(&std::fs::read(file).ok()?));
        let Self { certificates, chains, .. } = reread.as_ref().unwrap_or(self);
        let is_listed = certificates.iter().any(|listed| listed == leaf);
        match chains.verify_server_cert(leaf, intermediates, name, ocsp_response, now) {
            Err(Error::InvalidCertificate(error)) if is_listed && is_about_the_chain(&error) => {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair};

    use super::*;

    const NAME: &str = "keystone.example";

    /// Valid from 2020 to 2030.
    fn params(is_ca: bool) -> CertificateParams {
        let mut params = CertificateParams::new([NAME.to_owned()]).unwrap();
        (params.not_before, params.not_after) =
            (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(2030, 1, 1));
        params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        params
    }

    fn self_signed() -> Certificate {
        params(true).self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    fn verify(trust: &Trust, leaf: &Certificate, name: &str, year: u64) -> String {
        let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 31_557_600));
        format!("{:?}", trust.verify_server_cert(leaf.der(), &[], &name.try_into().unwrap(), &[], now))
    }

    #[test]
    fn a_listed_certificate_is_trusted_only_for_its_name_and_within_its_dates() {
        let mut authority = params(true);
        authority.distinguished_name.push(DnType::CommonName, "unlisted");
        let issuer = Issuer::new(authority, KeyPair::generate().unwrap());
        let issued = params(false).signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
        for leaf in [self_signed(), issued] {
            let trust = Trust::from_pem(leaf.pem().as_bytes()).unwrap();
            for (name, year, outcome) in [
                (NAME, 2025, "Ok("),
                ("other.example", 2025, "NotValidForName"),
                (NAME, 2019, "NotValidYet"),
                (NAME, 2031, "Expired"),
            ] {
                let seen = verify(&trust, &leaf, name, year);
                assert!(seen.contains(outcome), "{name} in {year}: {seen}");
            }
            assert!(verify(&trust, &self_signed(), NAME, 2025).starts_with("Err("));
        }
    }

    #[test]
    fn a_rotated_file_is_followed() {
        let (old, new, file) = (self_signed(), self_signed(), tempfile::NamedTempFile::new().unwrap());
        let trust = Trust::from_pem(old.pem().as_bytes()).unwrap().following(Some(file.path().into()));
        let trusted = || [&old, &new].map(|leaf| verify(&trust, leaf, NAME, 2025).starts_with("Ok("));
        assert_eq!(trusted(), [true, false]);
        std::fs::write(&file, new.pem()).unwrap();
        assert_eq!(trusted(), [false, true]);
    }
}
