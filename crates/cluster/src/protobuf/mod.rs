//! Answers and watches in Kubernetes' Protobuf, which costs both sides a fraction of what JSON does.
//! A server or a proxy that answers in JSON all the same is understood too.

mod fields;

use kube::core::Status;
use kubemoor_core::printable;

pub(crate) use self::fields::{Malformed, Message, ProtoField};
use crate::ApiError;
use crate::decode::{self, Decoded};
use crate::watch_event::WatchEvent;
use crate::wire::Wire;

pub(crate) const ACCEPTED: &str = "application/vnd.kubernetes.protobuf, application/json";
/// What an object begins with.
const MAGIC: &[u8] = b"k8s\0";

/// The object in its envelope, or `None` if this is no Protobuf.
fn contents(body: &[u8]) -> Result<Option<ProtoField<'_>>, Malformed> {
    body.strip_prefix(MAGIC).map(|envelope| ProtoField::holding(envelope).part(2)).transpose()
}

pub(crate) fn object_in<W: Wire + Message>(body: &[u8]) -> Result<W, ApiError> {
    let object = contents(body).and_then(|object| object.map(ProtoField::message).transpose());
    object.map_err(|error| ApiError::Unavailable(error.to_string()))?.map_or_else(|| decode::answer(body), Ok)
}

/// The error message in a response body, which is a `Status` in Protobuf or JSON, or plain text from a proxy.
pub(crate) fn complaint_in(body: &[u8]) -> String {
    match contents(body).ok().flatten().and_then(|status| status.part(3).ok()) {
        Some(message) => message.text(),
        None => serde_json::from_slice::<Status>(body)
            .map_or_else(|_| printable(&String::from_utf8_lossy(body)), |status| status.message),
    }
}

pub(crate) fn event_in<W: Wire + Message>(frame: &[u8]) -> WatchEvent<W> {
    let decode = || {
        let event = ProtoField::holding(frame);
        let object = contents(event.part(2)?.part(1)?.bytes)?.ok_or(Malformed)?;
        Ok(match event.part(1)?.bytes {
            b"ADDED" | b"MODIFIED" => WatchEvent::Applied(Decoded::Whole(object.message()?)),
            b"DELETED" => WatchEvent::Deleted(Decoded::Whole(object.message()?)),
            b"BOOKMARK" => WatchEvent::Bookmark(object.message::<W>()?.identity().1.to_owned()),
            b"ERROR" => {
                let code = object.part(6)?.integer.try_into().map_err(|_| Malformed)?;
                WatchEvent::error(code, object.part(3)?.text(), object.part(5)?.part(5)?.integer)
            }
            _ => return Err(Malformed),
        })
    };
    decode().unwrap_or_else(|Malformed| WatchEvent::broken("an event that is not valid Protobuf"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Failure;
    use crate::wire::WireNode;

    fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, u8::try_from(bytes.len()).unwrap()], bytes].concat()
    }

    fn enveloped(object: &[u8]) -> Vec<u8> {
        [MAGIC, &field(1, b""), &field(2, object)].concat()
    }

    #[test]
    fn a_complaint_is_read_in_any_form() {
        for body in [&enveloped(&field(3, b"no"))[..], br#"{"message": "no", "code": 403}"#, b" no\n"] {
            assert_eq!(complaint_in(body), "no");
        }
    }

    #[test]
    fn an_object_is_read_in_either_form() {
        for body in [&enveloped(&field(1, &field(1, b"a")))[..], br#"{"metadata": {"name": "a"}}"#] {
            assert_eq!(object_in::<WireNode>(body).unwrap().reduce().name, "a");
        }
    }

    #[test]
    fn a_bookmark_and_an_error_are_no_objects() {
        let event = |kind, object: &[u8]| {
            event_in::<WireNode>(&[field(1, kind), field(2, &field(1, &enveloped(object)))].concat())
        };
        let bookmark = event(b"BOOKMARK", &field(1, &field(6, b"7")));
        assert!(matches!(bookmark, WatchEvent::Bookmark(version) if version == "7"));
        let status = [field(3, b"busy"), field(5, b"\x28\x02"), b"\x30\xad\x03".to_vec()].concat();
        let WatchEvent::Error(Failure::Status { code, message }, wait) = event(b"ERROR", &status) else {
            panic!()
        };
        assert_eq!((code, &*message, wait.as_secs()), (429, "busy", 2));
        assert!(matches!(event(b"OTHER", b""), WatchEvent::Error(Failure::NoAnswer(_), _)));
    }
}
