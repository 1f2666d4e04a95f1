//! Opens a watch, and decodes its events from JSON or Protobuf, whichever the server sends.

use std::future::ready;
use std::io;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::client::Body;
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead, LengthDelimitedCodec};
use tokio_util::io::StreamReader;

use crate::decode::{self, Decoded};
use crate::watch_event::WatchEvent;
use crate::wire::Wire;

/// The largest watch event that is accepted. It is far above etcd's default limit of 1.5 MiB for an object.
const MAX_EVENT_BYTES: usize = 32 << 20;

/// A watch's events. The stream ends without an error if the connection breaks, because the watch can be resumed.
pub(super) type Events<W> = BoxStream<'static, WatchEvent<W>>;
/// Decodes one event in Protobuf.
pub(super) type FrameDecoder<W> = fn(Bytes) -> WatchEvent<W>;

pub(super) fn of<W: Wire>(response: Response<Body>, from_protobuf: Option<FrameDecoder<W>>) -> Events<W> {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let from_protobuf = from_protobuf.filter(|_| kind.is_some_and(|kind| kind.contains("protobuf")));
    let bytes = StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
    let too_large = || WatchEvent::broken("an event that is too large");
    let events = match from_protobuf {
        Some(decode) => {
            let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_EVENT_BYTES).new_read(bytes);
            let event = move |frame: io::Result<_>| match frame {
                Ok::<tokio_util::bytes::BytesMut, _>(frame) => Some(decode(frame.freeze())),
                Err(error) => (error.kind() == io::ErrorKind::InvalidData).then(too_large),
            };
            frames.map(event).boxed()
        }
        None => {
            let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_EVENT_BYTES);
            let event = move |line| match line {
                Ok::<Bytes, _>(line) => from_json(&String::from_utf8_lossy(&line)),
                Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) => Some(too_large()),
                Err(AnyDelimiterCodecError::Io(_)) => None,
            };
            FramedRead::new(bytes, lines).map(event).boxed()
        }
    };
    events.take_while(|event| ready(event.is_some())).filter_map(ready).boxed()
}

/// `None` for a line that is cut short.
fn from_json<W: Wire>(line: &str) -> Option<WatchEvent<W>> {
    #[derive(Deserialize)]
    struct Line<'a> {
        #[serde(rename = "type")]
        kind: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let Line { kind, object } = match serde_json::from_str(line) {
        Ok(line) => line,
        Err(error) => return (!error.is_eof()).then(|| WatchEvent::broken("a line that is no event")),
    };
    Some(match kind {
        "ADDED" | "MODIFIED" => WatchEvent::Applied(decode::object(W::KIND, object.get())),
        "DELETED" => WatchEvent::Deleted(decode::object(W::KIND, object.get())),
        "BOOKMARK" => WatchEvent::Bookmark(match decode::object::<W>(W::KIND, object.get()) {
            Decoded::Whole(mark) | Decoded::Partial(mark, _) => mark.identity().1.to_owned(),
            Decoded::LeftOut(_, version) => version,
        }),
        _ => match serde_json::from_str::<Status>(object.get()) {
            Ok(Status { code, message, details, .. }) if kind == "ERROR" => WatchEvent::error(
                code,
                message,
                details.map_or(0, |details| details.retry_after_seconds.into()),
            ),
            _ => WatchEvent::broken("an event of an unknown type"),
        },
    })
}
