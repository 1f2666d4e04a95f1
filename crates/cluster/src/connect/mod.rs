//! Builds a client from credentials. kube's own setup is not used because it differs from kubectl's in which files it
//! accepts, in proxies, in trusted certificates and in OIDC, and it cannot notice a dead connection.

mod kubeconfig;
mod oidc;
mod pool;
mod proxy;

use std::error::Error;
use std::sync::Arc;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request};
use kube::client::{AuthError, Body, ConfigExt};
use kube::config::KubeconfigError;
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

use self::oidc::Oidc;
pub(crate) use self::pool::ClientPool;
use self::proxy::Proxy;
use crate::ConnectOptions;

const AGENT: &str = concat!("kubemoor/", env!("CARGO_PKG_VERSION"));

/// Also returns the host that the client calls.
pub(crate) fn client(options: &ConnectOptions) -> Result<(Client, ClientPool, String), String> {
    let files = kubeconfig::files(options)?;
    let is_in_cluster = files.is_empty();
    let (mut config, proxy_url) = if is_in_cluster {
        (in_cluster()?, None)
    } else {
        kubeconfig::read(&files, options.context.as_deref())?
    };
    if let Some(server) = &options.server {
        let url = if server.contains("://") { server.clone() } else { format!("https://{server}") };
        config.cluster_url = url.parse().map_err(|_| "--master is not a URL")?;
    }
    let proxy = match proxy_url {
        Some(url) => Some(Proxy::parse(&url).ok_or("the kubeconfig's proxy-url is no HTTP or SOCKS5 proxy")?),
        // Ignore proxy variables in a pod: they are meant for the cloud's API, and seldom exempt the API server's
        // address.
        None if is_in_cluster => None,
        None => Proxy::from_environment(&config.cluster_url)?,
    };
    let oidc = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
    let oidc = oidc.map(|provider| Oidc::new(provider.config, files).map(Arc::new)).transpose()?;
    config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
    let pool = ClientPool::new(&config, proxy)?;
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    Ok((layered(&config, pool.clone(), oidc).map_err(unusable)?, pool, host))
}

fn in_cluster() -> Result<Config, &'static str> {
    Config::incluster().map_err(|_| {
        "found no Kubernetes credentials: pass --kubeconfig, set KUBECONFIG to a valid file, or run in a pod with a \
         service account"
    })
}

/// kube's own retries are left out, as they would repeat writes for longer than a Lease lasts.
fn layered(config: &Config, pool: ClientPool, oidc: Option<Arc<Oidc>>) -> kube::Result<Client> {
    let send = move |mut request: Request<Body>| {
        let (pool, oidc) = (pool.clone(), oidc.clone());
        async move {
            if let Some(oidc) = oidc {
                request.headers_mut().insert(AUTHORIZATION, oidc.header().await?);
            }
            Ok::<_, BoxError>(pool.send(request).await?)
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(send);
    Ok(Client::new(service, config.default_namespace.clone()))
}

fn unusable(error: kube::Error) -> String {
    format!("cannot set up the Kubernetes client: {}", cause(&error))
}

/// The root cause of an error, safe to show. kube's own messages can leak secrets, because they quote a credential
/// plugin's output and any value that was given as a path.
pub(crate) fn cause(error: &(dyn Error + 'static)) -> String {
    let chain = || std::iter::successors(Some(error), |&error| error.source());
    let root = || chain().last().map(ToString::to_string).unwrap_or_default();
    let of_login = chain().find_map(|error| match error.downcast_ref()? {
        AuthError::AuthExecRun { out, .. } => Some(format!("the credential plugin failed ({})", out.status)),
        AuthError::AuthExecParse(_) => Some("the credential plugin printed no ExecCredential".to_owned()),
        AuthError::AuthExecStart(error) => Some(format!("the credential plugin cannot be run: {error}")),
        AuthError::ReadTokenFile(error, _) => {
            Some(format!("cannot read the file that tokenFile names: {error}"))
        }
        _ => None,
    });
    let key = chain().find_map(|error| match error.downcast_ref()? {
        KubeconfigError::LoadCertificateAuthority(_) => Some("certificate-authority"),
        KubeconfigError::LoadClientCertificate(_) => Some("client-certificate"),
        KubeconfigError::LoadClientKey(_) => Some("client-key"),
        _ => None,
    });
    of_login.or_else(|| key.map(|key| format!("cannot load the {key}: {}", root()))).unwrap_or_else(root)
}
