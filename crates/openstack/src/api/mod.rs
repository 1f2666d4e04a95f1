//! A thin slice of Keystone, Nova and Neutron.

mod catalog;
mod keystone;
pub mod neutron;
pub mod nova;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use kubemoor_cloud::http::{Answer, Http, Method, StatusCode};
use kubemoor_cloud::lenient;
use kubemoor_core::Finding;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

pub use self::catalog::Service;
pub use self::keystone::Token;
pub use self::session::Session;

const MAX_PAGES: usize = 1000;

/// The services of one region.
pub struct Api {
    session: Arc<Session>,
    http: Http,
    region: Option<String>,
    /// Which of Nova's microversions is in use.
    microversion: AtomicUsize,
}

/// A read from a service in the catalog.
#[derive(Clone, Copy)]
struct Call<'a> {
    operation: &'static str,
    service: Service,
    path: &'a [&'a str],
    query: &'a [(&'a str, &'a str)],
    microversion: Option<&'a str>,
}

#[derive(Deserialize)]
struct Link {
    rel: String,
    href: String,
}

/// Each service wraps its error in a key of its own.
fn error(answer: &Answer) -> CloudError {
    let body: HashMap<String, Value> = answer.json().unwrap_or_default();
    answer.error(body.values().find_map(|wrapper| wrapper["message"].as_str()))
}

fn body<'a, T: Deserialize<'a>>(answer: &'a Answer) -> Result<T, CloudError> {
    if answer.status.is_success() { answer.json() } else { Err(error(answer)) }
}

impl Api {
    pub fn new(session: &Arc<Session>, account: &str, region: Option<String>) -> Self {
        Self {
            session: Arc::clone(session),
            http: session.http().for_account(account),
            region,
            microversion: AtomicUsize::new(0),
        }
    }

    pub async fn token(&self) -> Result<Arc<Token>, CloudError> {
        self.session.token(None).await
    }

    /// A token can be revoked before it expires, so a 401 earns one new login.
    async fn get(&self, call: Call<'_>) -> Result<Answer, CloudError> {
        let token = self.token().await?;
        match self.get_with(call, &token).await? {
            refused if refused.status == StatusCode::UNAUTHORIZED => {
                self.get_with(call, &*self.session.token(Some(&token)).await?).await
            }
            answer => Ok(answer),
        }
    }

    async fn get_with(&self, call: Call<'_>, token: &Token) -> Result<Answer, CloudError> {
        let endpoint =
            token.catalog.endpoint(call.service, self.session.interface(), self.region.as_deref())?;
        let mut request = self.http.request(Method::GET, endpoint.url(call.path)).query(call.query);
        if let Some(version) = call.microversion {
            request = request.header("X-OpenStack-Nova-API-Version", version);
        }
        self.http.send(call.operation, request.header("X-Auth-Token", token.header.clone())).await
    }

    /// Reads a paged collection, whose first page is `first` if that has been asked for already.
    async fn list<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        collection: &str,
        mut first: Option<Answer>,
        gaps: &mut Vec<Finding>,
    ) -> Result<Vec<T>, CloudError> {
        let (mut items, mut paging) = (Vec::new(), Vec::<(String, String)>::new());
        for _ in 0..MAX_PAGES {
            let query: Vec<_> = call
                .query
                .iter()
                .copied()
                .chain(paging.iter().map(|(key, value)| (&**key, &**value)))
                .collect();
            let answer = match first.take() {
                Some(answer) => answer,
                None => self.get(Call { query: &query, ..call }).await?,
            };
            let page: HashMap<&str, &RawValue> = body(&answer)?;
            let unusable = |what: &str| {
                answer.error_of(ErrorKind::BadAnswer, &format!("its list of {collection} {what}"))
            };
            let entries =
                page.get(collection).and_then(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()).ok());
            let entries = entries.ok_or_else(|| unusable("is missing"))?;
            items.extend(lenient::each::<T>(&entries, collection.trim_end_matches('s'), gaps));

            let links = page.get(&*format!("{collection}_links")).map_or("[]", |links| links.get());
            let links: Option<Vec<Link>> =
                serde_json::from_str(links).map_err(|_| unusable("has unreadable links"))?;
            let Some(next) =
                links.iter().flatten().find(|link| link.rel == "next").filter(|_| !entries.is_empty())
            else {
                return Ok(items);
            };
            let next = paging_parameters(&next.href);
            if next.is_empty() || next == paging {
                return Err(unusable("does not advance"));
            }
            paging = next;
        }
        Err(CloudError::new(
            ErrorKind::BadAnswer,
            format!("the list of {collection} has more than {MAX_PAGES} pages"),
        ))
    }
}

/// Only the position is taken from a link. Behind a proxy its host is often wrong, and the token
/// must not follow it elsewhere.
fn paging_parameters(href: &str) -> Vec<(String, String)> {
    let url = Url::parse("http://localhost").and_then(|base| base.join(href));
    let pairs = url.iter().flat_map(Url::query_pairs).filter(|(key, _)| key == "marker" || key == "limit");
    pairs.map(|(key, value)| (key.into_owned(), value.into_owned())).collect()
}
