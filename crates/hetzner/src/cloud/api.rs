//! A thin slice of the Hetzner Cloud API, paced by its rate limit headers.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ipnet::Ipv6Net;
use kubemoor_cloud::http::{
    Answer, Endpoint, Http, HttpOptions, Method, StatusCode, Tls, header, secret_header,
};
use kubemoor_cloud::lenient::{self, or_default, scalar};
use kubemoor_cloud::{Observer, ReportedBudget};
use kubemoor_core::Finding;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::Config;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_PAGES: u32 = 2000;
/// How often a call waits for the budget to refill and tries again.
const RATE_LIMIT_RETRIES: u32 = 2;
const MAX_BUDGET_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Api {
    http: Http,
    endpoint: Endpoint,
    token: SecretString,
    budget: Mutex<Option<ReportedBudget>>,
    /// What the last list of servers cost.
    pages: AtomicU32,
}

#[derive(Deserialize)]
pub(super) struct Server {
    pub id: u64,
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub status: String,
    pub server_type: Option<Named>,
    pub location: Option<Named>,
    pub placement_group: Option<Named>,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub public_net: PublicNet,
    #[serde(default, deserialize_with = "or_default")]
    pub private_net: Vec<PrivateNet>,
}

#[derive(Deserialize)]
pub(super) struct Named {
    pub name: String,
}

#[derive(Default, Deserialize)]
pub(super) struct PublicNet {
    pub ipv4: Option<PublicIp<IpAddr>>,
    pub ipv6: Option<PublicIp<Ipv6Net>>,
}

#[derive(Deserialize)]
#[serde(bound = "T: std::str::FromStr")]
pub(super) struct PublicIp<T> {
    #[serde(default = "Option::default", deserialize_with = "scalar")]
    pub ip: Option<T>,
}

#[derive(Deserialize)]
pub(super) struct PrivateNet {
    pub network: u64,
    #[serde(default, deserialize_with = "scalar")]
    pub ip: Option<IpAddr>,
}

#[derive(Deserialize)]
struct ServerPage<'a> {
    #[serde(borrow)]
    servers: Vec<&'a RawValue>,
    meta: Meta,
}

#[derive(Deserialize)]
struct Meta {
    pagination: Pagination,
}

#[derive(Deserialize)]
struct Pagination {
    next_page: Option<u32>,
    total_entries: Option<u64>,
}

#[derive(Deserialize)]
struct Identified {
    id: u64,
}

#[derive(Deserialize)]
struct ErrorBody {
    error: ErrorDetail,
}

#[derive(Deserialize)]
struct ErrorDetail {
    code: String,
    #[serde(default)]
    message: String,
}

fn is_not_found(answer: &Answer) -> bool {
    answer.status == StatusCode::NOT_FOUND
        && answer.json::<ErrorBody>().is_ok_and(|body| body.error.code == "not_found")
}

fn body<'a, T: Deserialize<'a>>(answer: &'a Answer) -> Result<T, CloudError> {
    if answer.status == StatusCode::OK {
        return answer.json();
    }
    let Ok(ErrorBody { error: ErrorDetail { code, message } }) = answer.json() else {
        return Err(answer.error(None));
    };
    let text = format!("{code}: {message}");
    // Statuses are shared: maintenance is a 403.
    Err(match code.as_str() {
        "maintenance" => answer.error_of(ErrorKind::BadAnswer, &text),
        _ => answer.error(Some(&text)),
    })
}

impl Api {
    pub fn new(config: &Config, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        let tls = Tls::for_scheme(config.endpoint.is_https());
        let options =
            HttpOptions { account: super::ACCOUNT_ID.to_owned(), timeout: TIMEOUT, tls, secrets: Vec::new() };
        Ok(Self {
            http: Http::new(options, observer)?,
            endpoint: config.endpoint.clone(),
            token: config.token.clone(),
            budget: Mutex::new(None),
            pages: AtomicU32::new(1),
        })
    }

    /// Pages are cut by position, so a server that goes in mid-list hides another. Then the list is
    /// taken once more.
    pub async fn servers(&self) -> Result<(Vec<Server>, Vec<Finding>), CloudError> {
        let (servers, gaps, has_shrunk) = self.server_pages().await?;
        if !has_shrunk {
            return Ok((servers, gaps));
        }
        self.server_pages().await.map(|(servers, gaps, _)| (servers, gaps))
    }

    async fn server_pages(&self) -> Result<(Vec<Server>, Vec<Finding>, bool), CloudError> {
        let (mut servers, mut gaps, mut total, mut has_shrunk) = (Vec::new(), Vec::new(), None, false);
        let mut number = 1;
        loop {
            let query = [("page", &*number.to_string()), ("per_page", "50"), ("sort", "id")];
            let answer = self.get("list_servers", &["servers"], &query).await?;
            let page: ServerPage<'_> = body(&answer)?;
            servers.extend(lenient::each::<Server>(&page.servers, "server", &mut gaps));
            let Pagination { next_page, total_entries } = page.meta.pagination;
            has_shrunk |=
                total_entries.is_some() && total_entries < std::mem::replace(&mut total, total_entries);
            match next_page {
                None => break,
                Some(next) if number < next && next <= MAX_PAGES => number = next,
                Some(_) => return Err(answer.error_of(ErrorKind::BadAnswer, "its pages do not end")),
            }
        }
        self.pages.store(number, Ordering::Relaxed);
        Ok((servers, gaps, has_shrunk))
    }

    pub async fn has_server(&self, id: &str) -> Result<bool, CloudError> {
        #[derive(Deserialize)]
        struct One {
            #[serde(rename = "server")]
            _server: Identified,
        }
        let answer = self.get("get_server", &["servers", id], &[]).await?;
        if is_not_found(&answer) { Ok(false) } else { body::<One>(&answer).map(|_| true) }
    }

    /// A number is tried as an ID, then as a name.
    pub async fn find_network(&self, id_or_name: &str) -> Result<Option<u64>, CloudError> {
        #[derive(Deserialize)]
        struct One {
            network: Identified,
        }
        #[derive(Deserialize)]
        struct Many {
            networks: Vec<Identified>,
        }
        if id_or_name.parse::<u64>().is_ok() {
            let answer = self.get("get_network", &["networks", id_or_name], &[]).await?;
            if !is_not_found(&answer) {
                return body::<One>(&answer).map(|one| Some(one.network.id));
            }
        }
        let answer = self.get("list_networks", &["networks"], &[("name", id_or_name)]).await?;
        body::<Many>(&answer).map(|many| many.networks.first().map(|network| network.id))
    }

    pub fn pause(&self) -> Duration {
        self.budget().map_or(Duration::ZERO, |budget| budget.pause(self.pages.load(Ordering::Relaxed)))
    }

    fn budget(&self) -> Option<ReportedBudget> {
        *self.budget.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn get(
        &self,
        operation: &'static str,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Answer, CloudError> {
        let mut retries = 0;
        loop {
            if let Some(wait) = self.budget().map(|budget| budget.wait()).filter(|wait| !wait.is_zero()) {
                tokio::time::sleep(wait.min(MAX_BUDGET_WAIT)).await;
            }
            let request = self.http.request(Method::GET, self.endpoint.url(path)).query(query);
            let request = request.header(header::AUTHORIZATION, secret_header("Bearer ", &self.token)?);
            let answer = self.http.send(operation, request).await?;
            let is_limited = answer.status == StatusCode::TOO_MANY_REQUESTS;
            let number = |name| answer.header(name).and_then(|value| value.trim().parse().ok());
            let Some((limit, remaining)) = number("ratelimit-limit").zip(number("ratelimit-remaining"))
            else {
                return Ok(answer);
            };
            let remaining = if is_limited { 0 } else { remaining };
            *self.budget.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(ReportedBudget::new(limit, remaining));
            self.http.report_budget(remaining, limit);
            if !is_limited || retries == RATE_LIMIT_RETRIES {
                return Ok(answer);
            }
            retries += 1;
        }
    }
}
