//! From a [`Reply`] to what hyper sends.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use http_body_util::{Either, Full};
use hyper::Response;
use hyper::body::{Bytes, Frame};
use hyper::ext::ReasonPhrase;

use super::reply::{Body, Reply};

pub(super) type WireBody = Either<Full<Bytes>, CutShort>;

pub(super) fn encode(reply: Reply, truncate: bool) -> io::Result<Response<WireBody>> {
    let bytes = Bytes::from(match reply.body {
        Body::Json(value) => serde_json::to_vec(&value)?,
        Body::Text(text) => text.into_bytes(),
    });
    let mut response = Response::builder().status(reply.status).header("content-length", bytes.len());
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    // A reason may quote the request, and so hold bytes that a status line cannot.
    if let Some(reason) = reply.reason.and_then(|reason| ReasonPhrase::try_from(reason).ok()) {
        response = response.extension(reason);
    }
    let body = if truncate {
        Either::Right(CutShort::Sending(bytes.slice(..bytes.len() / 2)))
    } else {
        Either::Left(Full::new(bytes))
    };
    response.body(body).map_err(io::Error::other)
}

/// A body that ends before its announced length, at which hyper closes the connection.
pub(super) enum CutShort {
    Sending(Bytes),
    Flushing,
    Ended,
}

impl hyper::body::Body for CutShort {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match std::mem::replace(&mut *self, Self::Ended) {
            Self::Sending(bytes) => {
                *self = Self::Flushing;
                Poll::Ready(Some(Ok(Frame::data(bytes))))
            }
            // hyper writes its buffer out only when the body makes it wait.
            Self::Flushing => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
            Self::Ended => Poll::Ready(None),
        }
    }
}
