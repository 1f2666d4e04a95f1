//! The gRPC server of either plugin.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use futures::{FutureExt, stream};
use kubemoor_core::printable;
use tokio::net::{TcpListener, UnixListener};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};

use crate::identity::IdentityService;
use crate::proto::identity_server::IdentityServer;

/// How long calls that are under way may go on after a signal. A pod gets 30 seconds by default.
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

/// The value of `--csi-address`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SocketAddress {
    Unix(PathBuf),
    /// `host:port`.
    Tcp(String),
}

impl FromStr for SocketAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "use unix:///path/to/csi.sock, a path, or tcp://host:port";
        let text = text.trim();
        let Some((scheme, rest)) = text.split_once(':').filter(|(scheme, _)| !scheme.contains('/')) else {
            return if text.is_empty() { Err(FORMS) } else { Ok(Self::Unix(text.into())) };
        };
        match (scheme.to_ascii_lowercase().as_str(), rest.trim_matches('/')) {
            (_, "") => Err(FORMS),
            // As in the Go driver, the path is absolute with any number of slashes.
            ("unix", path) => Ok(Self::Unix(Path::new("/").join(path))),
            ("tcp", port) if port.starts_with(':') => Ok(Self::Tcp(format!("0.0.0.0{port}"))),
            ("tcp", address) => Ok(Self::Tcp(address.to_owned())),
            _ => Err(FORMS),
        }
    }
}

impl fmt::Display for SocketAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
        }
    }
}

/// Serves `routes` and the Identity service until `shutdown`, then lets the calls under way end.
pub async fn serve(
    address: &SocketAddress,
    driver: &'static str,
    routes: Routes,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    let router = routes.add_service(IdentityServer::new(IdentityService { driver })).into_axum_router();
    let server = Server::builder().add_routes(router.layer(middleware::from_fn(log)).into());
    let shutdown = shutdown.shared();
    let serving = async {
        let outcome = match address {
            SocketAddress::Unix(path) => {
                let listener = bind(path)?;
                tracing::info!(%address, "listening");
                let incoming = stream::poll_fn(|context| {
                    listener.poll_accept(context).map(|accepted| Some(accepted.map(|(stream, _)| stream)))
                });
                server.serve_with_incoming_shutdown(incoming, shutdown.clone()).await
            }
            SocketAddress::Tcp(address) => {
                let listener = TcpListener::bind(address).await?;
                tracing::info!(address = %listener.local_addr()?, "listening");
                let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
                server.serve_with_incoming_shutdown(incoming, shutdown.clone()).await
            }
        };
        outcome.map_err(io::Error::other)
    };
    tokio::select! {
        outcome = serving => outcome,
        () = shutdown.clone().then(|()| tokio::time::sleep(SHUTDOWN_GRACE)) => Ok(()),
    }
}

/// Binds the socket, replacing one left by an earlier run. It is not removed at exit, because by then it may belong to
/// the next plugin process.
pub(crate) fn bind(path: &Path) -> io::Result<UnixListener> {
    match std::fs::symlink_metadata(path) {
        Ok(found) if found.file_type().is_socket() => std::fs::remove_file(path)?,
        Ok(_) => return Err(io::Error::other("something that is not a socket is there")),
        Err(_) => {}
    }
    UnixListener::bind(path)
}

/// Logs each call. A failed gRPC call has no body, so its status is in the response headers.
async fn log(request: Request, next: Next) -> Response {
    let call = printable(request.uri().path().rsplit('/').next().unwrap_or_default()).to_string();
    let response = next.run(request).await;
    match Status::from_header_map(response.headers()).filter(|status| status.code() != Code::Ok) {
        Some(status) => tracing::warn!(%call, code = ?status.code(), "{}", printable(status.message())),
        None if call == "Probe" => {}
        None => tracing::debug!(%call, "answered"),
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_in_the_go_driver() {
        for text in ["unix:///csi/csi.sock", "UNIX://csi/csi.sock", "unix:/csi/csi.sock", " /csi/csi.sock"] {
            assert_eq!(text.parse(), Ok(SocketAddress::Unix("/csi/csi.sock".into())), "{text}");
        }
        assert_eq!("tcp://[::1]:9".parse(), Ok(SocketAddress::Tcp("[::1]:9".into())));
        for text in ["", "unix://", "http://localhost"] {
            assert!(text.parse::<SocketAddress>().is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn only_a_socket_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let (socket, file) = (directory.path().join("csi.sock"), directory.path().join("file"));
        drop(bind(&socket).unwrap());
        bind(&socket).unwrap();
        std::fs::write(&file, "data").unwrap();
        assert!(bind(&file).is_err());
        assert_eq!(std::fs::read(&file).unwrap(), b"data");
    }
}
