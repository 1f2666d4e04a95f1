use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use kubemoor_core::certificates::{RequestContent, SIGNER, SigningRequest};
use serde::Deserialize;
use serde::de::IgnoredAny;
use x509_cert::der::asn1::{ObjectIdentifier, PrintableStringRef, Utf8StringRef};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};
use x509_cert::der::{Decode, DecodePem};
use x509_cert::ext::Extensions;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::request::{CertReq, ExtensionReq};

use super::Wire;

/// A kubelet's request is a few hundred bytes. Anyone with a bootstrap token may send a large one.
const MAX_REQUEST_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireSigningRequest {
    metadata: RequestMeta,
    spec: RequestSpec,
    status: RequestStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestMeta {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestSpec {
    signer_name: String,
    username: String,
    groups: Vec<String>,
    usages: Vec<String>,
    request: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestStatus {
    conditions: Vec<IgnoredAny>,
}

impl Wire for WireSigningRequest {
    const GROUP: &str = "certificates.k8s.io";
    const KIND: &str = "CertificateSigningRequest";
    const PLURAL: &str = "certificatesigningrequests";
    /// `None` for one that is decided, or is for another signer.
    type Model = Option<SigningRequest>;

    fn identity(&self) -> (String, &str) {
        (self.metadata.name.clone(), &self.metadata.resource_version)
    }

    fn reduce(self) -> Self::Model {
        let Self { metadata, spec, status } = self;
        (spec.signer_name == SIGNER && status.conditions.is_empty()).then(|| SigningRequest {
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            content: content(&spec.request)
                .map_err(|error| format!("it is not a kubelet's kind of request: {error}")),
            username: spec.username,
            groups: spec.groups,
            usages: spec.usages,
        })
    }
}

/// Reads strictly, and reads every copy of a field, so that the signer cannot find a name that this did not.
fn content(encoded: &str) -> Result<RequestContent, Box<dyn std::error::Error>> {
    if encoded.len() > MAX_REQUEST_BYTES {
        return Err(format!("it is longer than {MAX_REQUEST_BYTES} bytes").into());
    }
    let pem = STANDARD.decode(encoded)?;
    if !pem.starts_with(b"-----BEGIN ") {
        return Err("it does not begin with its PEM block".into());
    }
    let info = CertReq::from_pem(pem)?.info;
    let subject = |kind: ObjectIdentifier| -> x509_cert::der::Result<Vec<String>> {
        let values = info.subject.0.iter().flat_map(|part| part.0.iter()).filter(|part| part.oid == kind);
        values
            .map(|part| match PrintableStringRef::try_from(&part.value) {
                Ok(text) => Ok(text.to_string()),
                Err(_) => Utf8StringRef::try_from(&part.value).map(|text| text.to_string()),
            })
            .collect()
    };
    let (common_names, organizations) = (subject(COMMON_NAME)?, subject(ORGANIZATION_NAME)?);
    let mut content = RequestContent { common_names, organizations, ..RequestContent::default() };
    let requested = info.attributes.iter().filter(|attribute| attribute.oid == ExtensionReq::OID);
    for extensions in requested.flat_map(|attribute| attribute.values.iter()) {
        for extension in
            extensions.decode_as::<Extensions>()?.iter().filter(|one| one.extn_id == SubjectAltName::OID)
        {
            for name in SubjectAltName::from_der(extension.extn_value.as_bytes())?.0 {
                match name {
                    GeneralName::DnsName(name) => content.dns_names.push(name.to_string()),
                    GeneralName::IpAddress(bytes) => {
                        content.ips.push(ip(bytes.as_bytes()).ok_or("an IP address is malformed")?)
                    }
                    _ => return Err("it has a name that is neither a DNS name nor an IP address".into()),
                }
            }
        }
    }
    Ok(content)
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_canonical())
}
