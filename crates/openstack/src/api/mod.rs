//! A thin slice of Keystone, Nova, Neutron, Octavia, Barbican and Cinder.

mod barbican;
mod catalog;
pub mod cinder;
pub mod fields;
mod keystone;
pub mod member;
pub mod networking;
pub mod neutron;
pub mod nova;
pub mod octavia;
mod paging;
pub mod servers;
mod session;
mod volume_attachments;
mod write;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::{Answer, Endpoint, Http, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

pub use self::catalog::CatalogService;
pub use self::keystone::Token;
pub use self::session::KeystoneSession;
pub use self::write::{OpenStackWrite, ResourceKind};

/// The services of one region.
pub struct OpenStackApi {
    session: Arc<KeystoneSession>,
    http: Http,
    region: Option<String>,
    /// Which of Nova's microversions is in use.
    microversion: AtomicUsize,
    /// Locks, chosen by a hash of the object's ID. Many Services edit the same ports, and taking turns avoids
    /// revision conflicts between them.
    edit_turns: [Mutex<()>; 16],
}

/// A call to a service in the catalog.
#[derive(Clone, Copy)]
struct CatalogCall<'a> {
    operation: &'static str,
    service: CatalogService,
    path: &'a [&'a str],
    query: &'a [(&'a str, &'a str)],
    microversion: Option<&'a str>,
}

/// An OpenStack service's error body. An error answer without one may come from a proxy.
struct Fault {
    message: String,
    /// The error's type, which only Neutron gives.
    kind: String,
}

/// A service's own refusal of a write, which has therefore had no effect.
pub struct Rejection {
    pub status: StatusCode,
    pub detail: String,
}

/// After the outer error a write may have happened; after the inner one it has not.
pub type Attempt<T = ()> = Result<Result<T, Rejection>, CloudError>;

impl<'a> CatalogCall<'a> {
    fn new(service: CatalogService, operation: &'static str, path: &'a [&'a str]) -> Self {
        Self { operation, service, path, query: &[], microversion: None }
    }

    fn query(self, query: &'a [(&'a str, &'a str)]) -> Self {
        Self { query, ..self }
    }

    fn version(self, microversion: Option<&'a str>) -> Self {
        Self { microversion, ..self }
    }
}

impl Fault {
    /// Octavia and Barbican give the text at the top. The others wrap it in a key of their own.
    fn of(answer: &Answer) -> Option<Self> {
        let body: HashMap<String, Value> = answer.json().ok().filter(|_| !answer.status.is_success())?;
        let bare =
            ["faultstring", "description"].into_iter().find_map(|key| Some((body.get(key)?.as_str()?, None)));
        let wrapped = |wrapper| Some((Value::get(wrapper, "message")?.as_str()?, wrapper["type"].as_str()));
        let (message, kind) = bare.or_else(|| body.values().find_map(wrapped))?;
        Some(Self { message: message.to_owned(), kind: kind.unwrap_or_default().to_owned() })
    }

    /// Whether Nova or Cinder says that an object does not exist. Their 404 for a wrong path has another form.
    fn is_item_missing(answer: &Answer) -> bool {
        answer.status == StatusCode::NOT_FOUND
            && answer.json::<HashMap<String, Value>>().is_ok_and(|body| body.contains_key("itemNotFound"))
    }

    /// Whether the service itself answers 404.
    fn is_not_found(answer: &Answer) -> bool {
        answer.status == StatusCode::NOT_FOUND && Self::of(answer).is_some()
    }
}

fn error(answer: &Answer) -> CloudError {
    answer.error(Fault::of(answer).as_ref().map(|fault| fault.message.as_str()))
}

/// The one object in an answer, which stands under `key`.
fn object_in<T: DeserializeOwned>(answer: &Answer, key: &str) -> Result<T, CloudError> {
    let missing = || answer.error_of(ErrorKind::BadAnswer, &format!("it has no {key}"));
    body::<HashMap<String, T>>(answer)?.remove(key).ok_or_else(missing)
}

fn body<'a, T: Deserialize<'a>>(answer: &'a Answer) -> Result<T, CloudError> {
    if answer.status.is_success() { answer.json() } else { Err(error(answer)) }
}

impl OpenStackApi {
    pub fn new(session: &Arc<KeystoneSession>, account: &str, region: Option<String>) -> Self {
        Self {
            session: Arc::clone(session),
            http: session.http().for_account(account),
            region,
            microversion: AtomicUsize::new(0),
            edit_turns: Default::default(),
        }
    }

    pub async fn token(&self) -> Result<Arc<Token>, CloudError> {
        self.session.token(None).await
    }

    pub fn endpoint(&self, token: &Token, service: CatalogService) -> Result<Endpoint, CloudError> {
        token.catalog.endpoint(service, self.session.interface(), self.region.as_deref())
    }

    async fn get(&self, call: CatalogCall<'_>) -> Result<Answer, CloudError> {
        self.send(Method::GET, call, |request| request).await
    }

    /// `None` only if the service itself says that there is no such object.
    async fn find<T: DeserializeOwned>(
        &self,
        call: CatalogCall<'_>,
        key: &str,
    ) -> Result<Option<T>, CloudError> {
        let answer = self.get(call).await?;
        if Fault::is_item_missing(&answer) { Ok(None) } else { object_in(&answer, key).map(Some) }
    }

    async fn attempt(&self, method: Method, call: CatalogCall<'_>, json: Option<&Value>) -> Attempt<Answer> {
        let answer =
            self.send(method, call, |request| json.into_iter().fold(request, RequestBuilder::json)).await?;
        let is_understood = answer.status.is_client_error()
            && ![StatusCode::UNAUTHORIZED, StatusCode::TOO_MANY_REQUESTS].contains(&answer.status)
            && Fault::of(&answer).is_some();
        match answer.status {
            status if status.is_success() => Ok(Ok(answer)),
            status if is_understood => Ok(Err(Rejection { status, detail: error(&answer).detail })),
            _ => Err(error(&answer)),
        }
    }

    /// Sends a call. A token can be revoked before it expires, so after a 401 it logs in again and retries once.
    async fn send(
        &self,
        method: Method,
        call: CatalogCall<'_>,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer, CloudError> {
        let request = |token: &Token| {
            let url = self.endpoint(token, call.service)?.url(call.path);
            let mut request = self.http.request(method.clone(), url).query(call.query);
            if let Some(version) = call.microversion {
                request = match call.service {
                    CatalogService::BlockStorage => {
                        request.header("OpenStack-API-Version", format!("volume {version}"))
                    }
                    _ => request.header("X-OpenStack-Nova-API-Version", version),
                };
            }
            Ok::<_, CloudError>(complete(request.header("X-Auth-Token", token.header.clone())))
        };
        let token = self.token().await?;
        match self.http.send(call.operation, request(&token)?).await? {
            refused if refused.status == StatusCode::UNAUTHORIZED => {
                let token = self.session.token(Some(&token)).await?;
                self.http.send(call.operation, request(&token)?).await
            }
            answer => Ok(answer),
        }
    }
}
