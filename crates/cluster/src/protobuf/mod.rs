//! Answers and watches in Kubernetes' Protobuf, which costs both sides a fraction of what JSON does.
//! A server or a proxy that answers in JSON all the same is understood too.

pub(crate) mod messages;

use kubemoor_core::printable;
use prost::Message;
use prost::bytes::Bytes;

use self::messages::{Envelope, Event, Status, text};
use crate::ApiError;
use crate::decode::{self, Decoded};
use crate::watch_event::WatchEvent;
use crate::wire::Wire;

pub(crate) const ACCEPTED: &str = "application/vnd.kubernetes.protobuf, application/json";
/// What an object begins with.
const MAGIC: &[u8] = b"k8s\0";

/// A kind that can come in Protobuf too.
pub(crate) trait FromProtobuf: Wire {
    type Message: Message + Default;

    fn from_message(message: Self::Message) -> Self;
}

/// Takes an object out of its envelope. `None` if this is not valid Protobuf.
fn open<M: Message + Default>(body: &Bytes) -> Option<M> {
    let envelope = Envelope::decode(body.slice_ref(body.strip_prefix(MAGIC)?)).ok()?;
    M::decode(envelope.raw).ok()
}

pub(crate) fn object_in<W: FromProtobuf>(body: &Bytes) -> Result<W, ApiError> {
    if !body.starts_with(MAGIC) {
        return decode::answer(body);
    }
    let malformed = || ApiError::Unavailable("the API server's answer is not valid Protobuf".to_owned());
    open(body).map(W::from_message).ok_or_else(malformed)
}

/// The error message in a response body, which is a `Status` in Protobuf or JSON, or plain text from a proxy.
pub(crate) fn complaint_in(body: &Bytes) -> String {
    match open::<Status>(body) {
        Some(status) => text(&status.message),
        None => serde_json::from_slice::<kube::core::Status>(body).map_or_else(
            |_| printable(&text(body)),
            |status| {
                // Only a cause names the budget that refuses an eviction.
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let budgets = causes.filter(|cause| cause.reason == "DisruptionBudget");
                budgets.fold(status.message.clone(), |all, cause| format!("{all} {}", cause.message))
            },
        ),
    }
}

pub(crate) fn event_in<W: FromProtobuf>(frame: Bytes) -> WatchEvent<W> {
    let decode = || {
        let Event { kind, object } = Event::decode(frame).ok()?;
        let wire = || open(&object.value).map(W::from_message);
        Some(match kind.as_str() {
            "ADDED" | "MODIFIED" => WatchEvent::Applied(Decoded::Whole(wire()?)),
            "DELETED" => WatchEvent::Deleted(Decoded::Whole(wire()?)),
            "BOOKMARK" => WatchEvent::Bookmark(wire()?.identity().1.to_owned()),
            "ERROR" => {
                let Status { message, details, code } = open(&object.value)?;
                WatchEvent::error(code.try_into().ok()?, text(&message), details.retry_after_seconds)
            }
            _ => return None,
        })
    };
    decode().unwrap_or_else(|| WatchEvent::broken("an event that is not valid Protobuf"))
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
            assert_eq!(complaint_in(&body.to_vec().into()), "no");
        }
    }

    #[test]
    fn an_object_is_read_in_either_form() {
        for body in [&enveloped(&field(1, &field(1, b"a")))[..], br#"{"metadata": {"name": "a"}}"#] {
            assert_eq!(object_in::<WireNode>(&body.to_vec().into()).unwrap().reduce().name, "a");
        }
    }

    #[test]
    fn a_bookmark_and_an_error_are_no_objects() {
        let event = |kind, object: &[u8]| {
            event_in::<WireNode>([field(1, kind), field(2, &field(1, &enveloped(object)))].concat().into())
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
