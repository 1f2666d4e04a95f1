//! One listening port, which can go down and come back.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Mutex, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::calls::Calls;
use crate::fault::Fault;
use crate::http::{Server, Service};
use crate::lock::Lock;
use crate::sim::Network;

const BACKLOG: u32 = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(5);
const REBIND_PATIENCE: Duration = Duration::from_secs(5);

/// One listener of a simulator.
pub struct Endpoint {
    address: SocketAddr,
    url: String,
    server: Arc<Server>,
    port: Mutex<Port>,
}

#[derive(Default)]
struct Port {
    /// Present while up.
    acceptor: Option<Acceptor>,
    /// Bound but not listening while down: connections are refused, and nobody else gets the port.
    reservation: Option<TcpSocket>,
}

impl Endpoint {
    pub(crate) fn open<S: Service>(
        address: SocketAddr,
        base_path: &str,
        service: S,
        state: Arc<Lock<S::State>>,
        network: Arc<Network>,
    ) -> io::Result<Self> {
        let listener = bind(address)?.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let origin = format!("{}://{address}", if network.tls.is_some() { "https" } else { "http" });
        let server = Arc::new(Server::new(&origin, service, state, network));
        let port = Port { acceptor: Some(Acceptor::spawn(listener, server.clone())), reservation: None };
        Ok(Self { address, url: origin + base_path, server, port: Mutex::new(port) })
    }

    /// The base URL, as a client is configured with it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Adds a fault on this endpoint alone. It takes precedence over the simulator's faults.
    pub fn inject(&self, fault: Fault) {
        self.server.faults.add(fault);
    }

    /// Removes the faults of this endpoint alone.
    pub fn clear_faults(&self) {
        self.server.faults.clear();
    }

    /// The calls to this endpoint since the start or the last reset.
    pub fn calls(&self) -> Calls {
        self.server.calls.lock().clone()
    }

    /// Counts calls from zero again.
    pub fn reset_calls(&self) {
        *self.server.calls.lock() = Calls::default();
    }

    /// Closes all connections and refuses new ones. Does nothing if already down.
    pub async fn go_down(&self) -> io::Result<()> {
        let mut port = self.port.lock().await;
        if let Some(acceptor) = port.acceptor.take() {
            acceptor.stop().await?;
            port.reservation = Some(rebind(self.address).await?);
        }
        Ok(())
    }

    /// Listens again, on the same port. Does nothing if already up.
    pub async fn come_back(&self) -> io::Result<()> {
        let mut port = self.port.lock().await;
        if port.acceptor.is_none() {
            let socket = port.reservation.take().map_or_else(|| bind(self.address), Ok)?;
            port.acceptor = Some(Acceptor::spawn(socket.listen(BACKLOG)?, self.server.clone()));
        }
        Ok(())
    }
}

/// The task that owns a listener and its connections. Dropping this ends it.
struct Acceptor {
    keep_running: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Acceptor {
    fn spawn(listener: TcpListener, server: Arc<Server>) -> Self {
        let (keep_running, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept() => match accepted {
                        Ok((stream, _)) => drop(connections.spawn(server.clone().converse(stream))),
                        // Out of file descriptors, most likely; a connection will end and free one.
                        Err(_) => sleep(RETRY_PAUSE).await,
                    },
                }
            }
            drop(listener);
            connections.shutdown().await;
        });
        Self { keep_running, task }
    }

    async fn stop(self) -> io::Result<()> {
        drop(self.keep_running);
        Ok(self.task.await?)
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Binds a port that has just been closed. A child process holds it from its fork to its exec.
async fn rebind(address: SocketAddr) -> io::Result<TcpSocket> {
    let deadline = Instant::now() + REBIND_PATIENCE;
    loop {
        match bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                sleep(RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}
