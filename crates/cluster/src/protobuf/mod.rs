//! Answers and watches in Kubernetes' Protobuf, which costs both sides a fraction of what JSON does.
//! A server or a proxy that answers in JSON all the same is understood too.

mod fields;

use std::future::ready;
use std::io;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use kube::Client;
use kube::api::WatchEvent;
use kube::client::Body;
use kube::core::watch::{Bookmark, BookmarkMeta};
use kube::core::{Status, TypeMeta};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

pub(crate) use self::fields::{Field, Malformed, Message};
use crate::wire::{Reduced, Wire};

const ACCEPTED: &str = "application/vnd.kubernetes.protobuf, application/json";
/// What an object begins with.
const MAGIC: &[u8] = b"k8s\0";
/// etcd takes 1.5 MiB by default.
const MAX_EVENT_BYTES: usize = 32 << 20;

impl From<Malformed> for kube::Error {
    fn from(error: Malformed) -> Self {
        Self::Service(error.into())
    }
}

/// Sends a request that is answered with one object.
pub(crate) async fn object<W: Wire + Message>(
    client: &Client,
    request: Request<Vec<u8>>,
) -> kube::Result<Reduced<W>> {
    object_in(&send(client, request).await?.into_body().collect_bytes().await?)
}

/// Opens a watch. It just ends if the connection breaks, as it can be resumed.
pub(crate) async fn events<W: Wire + Message>(
    client: Client,
    request: Request<Vec<u8>>,
) -> kube::Result<BoxStream<'static, kube::Result<WatchEvent<Reduced<W>>>>> {
    let response = send(&client, request.clone()).await?;
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    if !kind.is_some_and(|kind| kind.contains("protobuf")) {
        drop(response);
        return Ok(client.request_events(request).await?.boxed());
    }
    let bytes = StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
    let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_EVENT_BYTES).new_read(bytes);
    let is_too_long = |error: &io::Error| error.kind() == io::ErrorKind::InvalidData;
    let frames = frames.take_while(move |frame| ready(frame.as_ref().err().is_none_or(is_too_long)));
    Ok(frames.map(|frame| event_in(&frame.map_err(kube::Error::ReadEvents)?)).boxed())
}

async fn send(client: &Client, mut request: Request<Vec<u8>>) -> kube::Result<Response<Body>> {
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static(ACCEPTED));
    let response = client.send(request.map(Body::from)).await?;
    let code = response.status();
    if !(code.is_client_error() || code.is_server_error()) {
        return Ok(response);
    }
    let message = complaint_in(&response.into_body().collect_bytes().await?);
    Err(kube::Error::Api(Status::failure(&message, "").with_code(code.as_u16()).boxed()))
}

/// The object in its envelope, or `None` if this is no Protobuf.
fn contents(body: &[u8]) -> Result<Option<Field<'_>>, Malformed> {
    body.strip_prefix(MAGIC).map(|envelope| Field::holding(envelope).part(2)).transpose()
}

fn object_in<W: Wire + Message>(body: &[u8]) -> kube::Result<Reduced<W>> {
    match contents(body)? {
        Some(object) => Ok(Reduced::new(object.message()?)),
        None => serde_json::from_slice(body).map_err(kube::Error::SerdeError),
    }
}

/// A `Status` in either form, or a proxy's text.
fn complaint_in(body: &[u8]) -> String {
    match contents(body).ok().flatten().and_then(|status| status.part(3).ok()) {
        Some(message) => message.text(),
        None => serde_json::from_slice::<Status>(body)
            .map_or_else(|_| String::from_utf8_lossy(body).trim().to_owned(), |status| status.message),
    }
}

fn event_in<W: Wire + Message>(frame: &[u8]) -> kube::Result<WatchEvent<Reduced<W>>> {
    let event = Field::holding(frame);
    let body = event.part(2)?.part(1)?.bytes;
    Ok(match event.part(1)?.bytes {
        b"ADDED" => WatchEvent::Added(object_in(body)?),
        b"MODIFIED" => WatchEvent::Modified(object_in(body)?),
        b"DELETED" => WatchEvent::Deleted(object_in(body)?),
        b"BOOKMARK" => {
            let resource_version = object_in::<W>(body)?.resource_version().to_owned();
            let metadata = BookmarkMeta { resource_version, annotations: Default::default() };
            WatchEvent::Bookmark(Bookmark { types: TypeMeta::default(), metadata })
        }
        b"ERROR" => WatchEvent::Error(Status::failure(&complaint_in(body), "").boxed()),
        _ => return Err(Malformed.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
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
            assert_eq!(object_in::<WireNode>(body).unwrap().model.name, "a");
        }
    }

    #[test]
    fn a_bookmark_and_an_error_are_no_objects() {
        let event = |kind, object: &[u8]| {
            event_in::<WireNode>(&[field(1, kind), field(2, &field(1, &enveloped(object)))].concat())
        };
        let bookmark = event(b"BOOKMARK", &field(1, &field(6, b"7")));
        assert!(matches!(bookmark, Ok(WatchEvent::Bookmark(mark)) if mark.metadata.resource_version == "7"));
        let error = event(b"ERROR", &field(3, b"too old"));
        assert!(matches!(error, Ok(WatchEvent::Error(status)) if status.message == "too old"));
        assert!(event(b"OTHER", b"").is_err());
    }
}
