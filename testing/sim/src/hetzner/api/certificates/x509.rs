//! What the API reads out of a certificate.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

const SEQUENCE: u8 = 0x30;
const UTC_TIME: u8 = 0x17;
const EXTENSIONS: u8 = 0xa3;
const DNS_NAME: u8 = 0x82;
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 0x11];

/// Facts about the first certificate of a chain.
pub(super) struct Leaf {
    pub domain_names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub fingerprint: String,
}

impl Leaf {
    pub fn read(pem: &str) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        let signed_part = first(first(&der)?)?;
        // The sequences are the algorithm, the issuer, the validity, the subject and the key.
        let (_, validity) = elements(signed_part).filter(|(tag, _)| *tag == SEQUENCE).nth(2)?;
        let mut times = elements(validity).map(time);
        Some(Self {
            domain_names: domain_names(signed_part).unwrap_or_default(),
            not_before: times.next()??,
            not_after: times.next()??,
            fingerprint: fingerprint(&der)?,
        })
    }
}

pub(super) fn is_key_of(certificate_pem: &str, key_pem: &str) -> bool {
    let certificate = CertificateDer::from_pem_slice(certificate_pem.as_bytes());
    let (Ok(certificate), Ok(key)) = (certificate, PrivateKeyDer::from_pem_slice(key_pem.as_bytes())) else {
        return false;
    };
    CertifiedKey::from_der(vec![certificate], key, &default_provider()).is_ok()
}

fn domain_names(signed_part: &[u8]) -> Option<Vec<String>> {
    let (_, extensions) = elements(signed_part).find(|(tag, _)| *tag == EXTENSIONS)?;
    let (_, extension) =
        elements(first(extensions)?).find(|(_, extension)| first(extension) == Some(SUBJECT_ALT_NAME))?;
    let (_, value) = elements(extension).last()?;
    let names = elements(first(value)?).filter(|(tag, _)| *tag == DNS_NAME);
    Some(names.map(|(_, name)| String::from_utf8_lossy(name).into_owned()).collect())
}

fn time((tag, text): (u8, &[u8])) -> Option<Timestamp> {
    let text = str::from_utf8(text).ok()?;
    let century = match tag {
        UTC_TIME if text < "50" => "20",
        UTC_TIME => "19",
        _ => "",
    };
    Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{text}")).ok()?).ok()
}

fn fingerprint(der: &[u8]) -> Option<String> {
    let sha256 = cipher_suite::TLS13_AES_128_GCM_SHA256.tls13()?.common.hash_provider;
    let octets: Vec<_> = sha256.hash(der).as_ref().iter().map(|octet| format!("{octet:02X}")).collect();
    Some(octets.join(":"))
}

fn first(der: &[u8]) -> Option<&[u8]> {
    elements(der).next().map(|(_, content)| content)
}

/// The tag and content of each DER element in turn, up to the first broken one.
fn elements(mut der: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, short_length], rest) = der.split_first_chunk()?;
        let (length, rest) = match usize::from(short_length).checked_sub(0x80) {
            None => (usize::from(short_length), rest),
            Some(octets) => {
                let (octets, rest) = rest.split_at_checked(octets)?;
                (octets.iter().fold(0, |length, &octet| length << 8 | usize::from(octet)), rest)
            }
        };
        let (content, rest) = rest.split_at_checked(length)?;
        der = rest;
        Some((tag, content))
    })
}
