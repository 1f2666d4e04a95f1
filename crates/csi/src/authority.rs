//! Lets the kubelet's plugin watcher in.
//!
//! It sends the socket's path as the `:authority` of each call. That is no host name, so the `h2` crate resets the
//! stream, and has no setting against that. The header is optional, and is removed here on the way in.

use std::io;

use loona_hpack::{Decoder, Encoder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;

const PREFACE_BYTES: usize = 24;
/// HTTP/2's default, which the server does not raise.
const MAX_FRAME_BYTES: usize = 16_384;
const HEADERS: u8 = 1;
const END_HEADERS: u8 = 0x4;
const PADDED_OR_PRIORITY: u8 = 0x8 | 0x20;

/// The server's end of `client`.
pub fn removed_from(client: UnixStream) -> DuplexStream {
    let (server, own) = tokio::io::duplex(MAX_FRAME_BYTES);
    tokio::spawn(async move {
        let ((requests, mut to_client), (mut answers, to_server)) =
            (client.into_split(), tokio::io::split(own));
        let ended = tokio::select! {
            ended = pass_on(requests, to_server) => ended,
            ended = tokio::io::copy(&mut answers, &mut to_client) => ended.map(drop),
        };
        if let Some(error) = ended.err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
            tracing::warn!("a call from the kubelet cannot be read: {error}");
        }
    });
    server
}

async fn pass_on(mut client: impl AsyncRead + Unpin, mut server: impl AsyncWrite + Unpin) -> io::Result<()> {
    let invalid = |what: &str| io::Error::new(io::ErrorKind::InvalidData, what);
    let mut preface = [0; PREFACE_BYTES];
    client.read_exact(&mut preface).await?;
    server.write_all(&preface).await?;
    // Headers refer back to earlier ones, so each block is decoded and encoded anew.
    let (mut decoder, mut encoder) = (Decoder::new(), Encoder::new());
    decoder.set_max_allowed_table_size(MAX_FRAME_BYTES);
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head).await?;
        let [high, middle, low, kind, flags, ..] = head;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(invalid("a frame is too long"));
        }
        let mut payload = vec![0; length];
        client.read_exact(&mut payload).await?;
        if kind == HEADERS {
            if flags & (END_HEADERS | PADDED_OR_PRIORITY) != END_HEADERS {
                return Err(invalid("its headers are not in one plain frame"));
            }
            let headers = decoder.decode(&payload).map_err(|_| invalid("its headers are malformed"))?;
            let kept = headers.iter().filter(|(name, _)| name != b":authority");
            payload = encoder.encode(kept.map(|(name, value)| (&name[..], &value[..])));
            let length = u16::try_from(payload.len()).map_err(|_| invalid("its headers are too long"))?;
            head[1..3].copy_from_slice(&length.to_be_bytes());
        }
        server.write_all(&[&head[..], &payload].concat()).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_authority_goes_also_where_a_later_call_refers_back_to_it() {
        let headers: [(&[u8], &[u8]); 3] =
            [(b":method", b"POST"), (b":authority", b"%2Fvar%2Flib%2Fx.sock"), (b"x-own", b"kept")];
        let frames = |headers: &[(&[u8], &[u8])]| {
            let (mut encoder, mut bytes) = (Encoder::new(), vec![b'P'; PREFACE_BYTES]);
            for stream in [1, 3] {
                let block = encoder.encode(headers.iter().copied());
                bytes.extend([0, 0, block.len() as u8, HEADERS, END_HEADERS, 0, 0, 0, stream]);
                bytes.extend(block.into_iter().chain([0, 0, 1, 0, 1, 0, 0, 0, stream, 7]));
            }
            bytes
        };
        let mut passed = Vec::new();
        let ended = pass_on(&frames(&headers)[..], &mut passed).await.unwrap_err();
        assert_eq!((ended.kind(), passed), (io::ErrorKind::UnexpectedEof, frames(&[headers[0], headers[2]])));
    }
}
