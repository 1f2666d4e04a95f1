//! The connections to one server.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use kubemoor_tls::Trust;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::proxy::Proxy;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// With three probes five seconds apart, a dead peer is noticed after 45 seconds, as in client-go.
const IDLE_BEFORE_PROBES: Duration = Duration::from_secs(30);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBES: u32 = 3;
const SOCKS_PORT: u16 = 1080;

/// Opens a stream to the server, directly or through a proxy.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Connector = HttpsConnector<Dialer>;

#[derive(Clone)]
pub(crate) struct ClientPool(Arc<(Connector, Mutex<Client<Connector, Body>>)>);

impl ClientPool {
    pub(super) fn new(config: &Config, proxy: Option<Proxy>) -> Result<Self, String> {
        let mut tls = config.rustls_client_config().map_err(super::unusable)?;
        if let Some(roots) = config.root_cert.clone().filter(|_| !config.accept_invalid_certs) {
            let trust = Trust::new(roots.into_iter().map(Into::into).collect())
                .ok_or("the cluster's CA holds no certificate")?;
            tls.dangerous()
                .set_certificate_verifier(Arc::new(trust.following(config.root_cert_file.clone())));
        }
        let dialer = dialer(proxy, &tls)?;
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = config.tls_server_name.clone() {
            let name = ServerName::try_from(name).map_err(|_| "tls-server-name is no host name")?;
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = https.enable_http1().wrap_connector(dialer);
        let client = Mutex::new(client(&connector));
        Ok(Self(Arc::new((connector, client))))
    }

    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Error> {
        let response = self.0.1.lock().unwrap_or_else(PoisonError::into_inner).request(request);
        response.await
    }

    /// Makes later requests open new connections. When one connection is dead, the idle ones to the same server
    /// probably are too, and each would cost a request its whole deadline.
    pub fn discard(&self) {
        let (connector, current) = &*self.0;
        *current.lock().unwrap_or_else(PoisonError::into_inner) = client(connector);
    }
}

fn client(connector: &Connector) -> Client<Connector, Body> {
    Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector.clone())
}

fn dialer(proxy: Option<Proxy>, tls: &ClientConfig) -> Result<Dialer, String> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(IDLE_BEFORE_PROBES));
    tcp.set_keepalive_interval(Some(PROBE_INTERVAL));
    tcp.set_keepalive_retries(Some(PROBES));
    let Some(Proxy(proxy)) = proxy else {
        return Ok(Dialer::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let url = proxy.uri();
    if matches!(url.scheme_str(), Some("socks5" | "socks5h")) {
        let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(SOCKS_PORT));
        let url = format!("socks5://{host}:{port}").parse().map_err(|_| "the proxy has no host")?;
        let mut socks = SocksV5::new(url, tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Ok(Dialer::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    }
    let first_hop = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(url.clone(), first_hop.wrap_connector(tcp));
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}
