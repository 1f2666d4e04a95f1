//! Accepts the autoscaler's connections: in plain text, or only with a client certificate.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use kubemoor_cluster::Cluster;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::groups::KnownGroups;
use crate::proto::cloud_provider_server::CloudProviderServer;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
const MOST_HANDSHAKES: usize = 32;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A mounted TLS Secret: `tls.crt`, `tls.key`, and the `ca.crt` that has signed the clients' certificates.
pub struct TlsDirectory(PathBuf);

impl TlsDirectory {
    /// Files that are missing are no reason not to start: what issues them may need the Nodes that this process initialises.
    pub fn open(path: PathBuf) -> Self {
        let directory = Self(path);
        if let Err(problem) = directory.acceptor() {
            tracing::warn!("the autoscaler is refused for now: {problem}");
        }
        directory
    }

    /// The files are read for each connection, which is rare, so that renewed ones are used.
    fn acceptor(&self) -> Result<TlsAcceptor, String> {
        let unreadable = |name: &str| {
            format!("--autoscaler-tls-dir has no readable PEM file {}", self.0.join(name).display())
        };
        let certificates = |name| {
            let all = CertificateDer::pem_file_iter(self.0.join(name))
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            all.ok().filter(|all| !all.is_empty()).ok_or_else(|| unreadable(name))
        };
        let (chain, mut roots) = (certificates("tls.crt")?, RootCertStore::empty());
        let key = PrivateKeyDer::from_pem_file(self.0.join("tls.key")).map_err(|_| unreadable("tls.key"))?;
        roots.add_parsable_certificates(certificates("ca.crt")?);
        let provider = Arc::new(default_provider());
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build();
        let clients = clients.map_err(|_| unreadable("ca.crt"))?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key));
        let mut config = config
            .map_err(|error| format!("the certificate in --autoscaler-tls-dir cannot be used: {error}"))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

pub async fn serve(listener: TcpListener, tls: Option<TlsDirectory>, cluster: Cluster) {
    let (groups, handshakes) =
        (Arc::new(KnownGroups::new(cluster)), Arc::new(Semaphore::new(MOST_HANDSHAKES)));
    let accept = async {
        while let Ok(turn) = Arc::clone(&handshakes).acquire_owned().await {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let (groups, acceptor) = (Arc::clone(&groups), tls.as_ref().map(TlsDirectory::acceptor));
            tokio::spawn(async move {
                _ = stream.set_nodelay(true);
                let Some(acceptor) = acceptor else {
                    drop(turn);
                    return answer(stream, groups).await;
                };
                let handshake = async {
                    timeout(HANDSHAKE_DEADLINE, acceptor.map_err(io::Error::other)?.accept(stream)).await?
                };
                let secured = handshake.await;
                drop(turn);
                match secured {
                    Ok(stream) => answer(stream, groups).await,
                    Err(error) => {
                        tracing::warn!(%peer, "a connection to the autoscaler's endpoint is refused: {error}")
                    }
                }
            });
        }
    };
    tokio::join!(groups.follow(), accept);
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, groups: Arc<KnownGroups>) {
    let service = TowerToHyperService::new(CloudProviderServer::from_arc(groups));
    // The autoscaler reports a broken connection, and opens another.
    _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
}
