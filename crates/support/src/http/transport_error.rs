//! Says why no answer came, in words that stay the same from one attempt to the next.

use std::error::Error;
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use rustls::CertificateError;
use url::Url;

pub(super) fn explain(error: &reqwest::Error, url: &Url, timeout: Duration) -> CloudError {
    let origin = url.origin().ascii_serialization();
    if let Some(tls) = causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        let (cause, fix) = explain_tls(tls);
        return CloudError::new(ErrorKind::Tls, format!("{origin}: {cause}")).with_fix(fix);
    }
    let cause = match () {
        () if error.is_timeout() && error.is_connect() => "connecting timed out".to_owned(),
        () if error.is_timeout() => format!("no answer within {timeout:?}"),
        () => root_cause(error),
    };
    CloudError::new(ErrorKind::Unreachable, format!("{origin}: {cause}"))
}

pub(super) fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// The chain of sources, looking inside IO errors, whose own `source` skips what they wrap.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| {
        let wrapped = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        wrapped.map(|inner| inner as &(dyn Error + 'static)).or_else(|| error.source())
    })
}

fn explain_tls(error: &rustls::Error) -> (String, &'static str) {
    use CertificateError as C;
    match error {
        rustls::Error::InvalidCertificate(C::UnknownIssuer | C::BadSignature) => (
            "the certificate's issuer is not trusted".to_owned(),
            "give the CA that signed it as the CA file in the cloud config",
        ),
        rustls::Error::InvalidCertificate(C::Expired | C::ExpiredContext { .. }) => {
            ("the certificate has expired".to_owned(), "renew it, or correct this machine's clock")
        }
        rustls::Error::InvalidCertificate(C::NotValidYet | C::NotValidYetContext { .. }) => {
            ("the certificate is not valid yet".to_owned(), "correct the clock, here or on the server")
        }
        rustls::Error::InvalidCertificate(C::NotValidForName | C::NotValidForNameContext { .. }) => {
            (error.to_string(), "use a host name or address in the URL that the certificate lists")
        }
        rustls::Error::InvalidCertificate(error) if kubemoor_tls::is_marked_as_ca(error) => (
            "the server presents a certificate that is marked as a CA, and is not in the CA file".to_owned(),
            "give that very certificate as the CA file in the cloud config",
        ),
        _ => {
            (error.to_string(), "check that this port speaks TLS, and whether it wants a client certificate")
        }
    }
}
