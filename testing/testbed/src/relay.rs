//! Carries TCP connections from one network namespace to another.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Connects each client of `listener` to `server`, and returns only if the listener fails.
///
/// A socket stays in the namespace that it was made in, so the listener may be from another.
pub async fn relay(listener: std::net::TcpListener, server: SocketAddr) -> io::Error {
    let listener = match listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)) {
        Ok(listener) => listener,
        Err(error) => return error,
    };
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(connect(client, server))),
            Err(error) => return error,
        }
    }
}

/// A failure needs no report: the client sees its connection close.
async fn connect(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut server = timeout(CONNECT_TIMEOUT, TcpStream::connect(server)).await??;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
