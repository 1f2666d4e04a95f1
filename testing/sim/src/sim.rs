//! A running simulator: one cloud's state behind one or more endpoints.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::calls::Calls;
use crate::endpoint::Endpoint;
use crate::fault::{Fault, Faults};
use crate::http::Service;
use crate::lock::Lock;
use crate::tls::Tls;

/// How a simulator listens. The default is plain HTTP on a free port of 127.0.0.1, with no latency.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The first endpoint's address, which must be on loopback. Other endpoints take free ports.
    pub listen: SocketAddr,
    /// Serve HTTPS, with a certificate signed by [`Sim::ca_pem`].
    pub tls: bool,
    /// How long every answer takes.
    pub latency: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 0).into(), tls: false, latency: Duration::ZERO }
    }
}

impl Options {
    /// The defaults, over HTTPS.
    pub fn tls() -> Self {
        Self { tls: true, ..Self::default() }
    }
}

/// The conditions that all endpoints of a simulator are under.
pub(crate) struct Network {
    pub tls: Option<Tls>,
    pub latency: Lock<Duration>,
    pub faults: Faults,
}

/// A running simulator of a cloud whose state is an `S`. It runs on the Tokio runtime that started
/// it, and stops when dropped.
pub struct Sim<S> {
    state: Arc<Lock<S>>,
    network: Arc<Network>,
    listen: SocketAddr,
    endpoints: Vec<Endpoint>,
}

impl<S> Sim<S> {
    /// Changes the cloud. No call sees the change half made.
    pub fn edit<T>(&self, change: impl FnOnce(&mut S) -> T) -> T {
        change(&mut self.state.lock())
    }

    /// Looks at the cloud.
    pub fn read<T>(&self, look: impl FnOnce(&S) -> T) -> T {
        look(&self.state.lock())
    }

    /// The listeners, each of which can also fail, go down and be counted alone.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// The certificate of the authority to trust, if the simulator serves HTTPS.
    pub fn ca_pem(&self) -> Option<&str> {
        self.network.tls.as_ref().map(|tls| tls.ca_pem.as_str())
    }

    /// Sets how long every answer takes.
    pub fn set_latency(&self, latency: Duration) {
        *self.network.latency.lock() = latency;
    }

    /// Adds a fault on all endpoints.
    pub fn inject(&self, fault: Fault) {
        self.network.faults.add(fault);
    }

    /// Removes all faults, including those of single endpoints. Calls that already hang stay so.
    pub fn clear_faults(&self) {
        self.network.faults.clear();
        self.endpoints.iter().for_each(Endpoint::clear_faults);
    }

    /// The calls to all endpoints since the start or the last reset.
    pub fn calls(&self) -> Calls {
        self.endpoints.iter().map(Endpoint::calls).fold(Calls::default(), Calls::merged)
    }

    /// Counts calls from zero again.
    pub fn reset_calls(&self) {
        self.endpoints.iter().for_each(Endpoint::reset_calls);
    }

    /// Takes every endpoint down; see [`Endpoint::go_down`].
    pub async fn go_down(&self) -> io::Result<()> {
        for endpoint in &self.endpoints {
            endpoint.go_down().await?;
        }
        Ok(())
    }

    /// Brings every endpoint back; see [`Endpoint::come_back`].
    pub async fn come_back(&self) -> io::Result<()> {
        for endpoint in &self.endpoints {
            endpoint.come_back().await?;
        }
        Ok(())
    }

    /// A simulator with no endpoint yet.
    pub(crate) fn new(state: S, options: Options) -> io::Result<Self> {
        let Options { listen, tls, latency } = options;
        if !listen.ip().is_loopback() {
            let refusal =
                format!("{listen} is not a loopback address, and the simulator's credentials are public");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, refusal));
        }
        let tls = tls.then(|| Tls::generate(listen.ip())).transpose().map_err(io::Error::other)?;
        let network = Network { tls, latency: Lock::new(latency), faults: Faults::default() };
        Ok(Self {
            state: Arc::new(Lock::new(state)),
            network: Arc::new(network),
            listen,
            endpoints: Vec::new(),
        })
    }

    /// Serves `service` on a new endpoint, whose URL ends in `base_path`.
    pub(crate) fn serve(
        &mut self,
        service: impl Service<State = S>,
        base_path: &str,
    ) -> io::Result<&Endpoint> {
        let port = if self.endpoints.is_empty() { self.listen.port() } else { 0 };
        let address = SocketAddr::new(self.listen.ip(), port);
        let endpoint = Endpoint::open(address, base_path, service, self.state.clone(), self.network.clone())?;
        Ok(self.endpoints.push_mut(endpoint))
    }
}
