//! A thin slice of the Hetzner Cloud API, paced by its rate limit headers.

mod actions;
mod errors;
mod networks;
pub(crate) mod requests;
mod servers;
mod volumes;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_core::{Finding, JsonSize};
use kubemoor_support::http::RequestBuilder;
use kubemoor_support::http::{
    Answer, Endpoint, Http, HttpOptions, Method, StatusCode, Tls, header, secret_header,
};
use kubemoor_support::lenient;
use kubemoor_support::{Page, ReportedBudget};
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::actions::Actions;
pub(crate) use self::actions::{HcloudAction, HcloudWrite};
pub(crate) use self::errors::HcloudError;
use self::errors::body;
pub(crate) use self::networks::HcloudNetwork;
use self::requests::HcloudRequest;
pub(crate) use self::servers::{HcloudServer, ServerType};
pub(crate) use self::volumes::{HcloudVolume, Started};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_PAGES: u32 = 2000;
/// How often a call waits for the budget to refill and tries again.
const RATE_LIMIT_RETRIES: u32 = 2;
const MAX_BUDGET_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct HcloudApi {
    http: Http,
    endpoint: Endpoint,
    token: SecretString,
    budget: Mutex<Option<ReportedBudget>>,
    /// Counts the calls in flight, which the reported budget does not include yet. Each holds a clone until it is
    /// answered.
    calls_under_way: Arc<()>,
    /// How many pages the last list of servers took.
    server_pages: AtomicU32,
    actions: Actions,
}

pub(crate) struct ListedPages<T> {
    pub items: Vec<T>,
    /// The entries that could not be read.
    pub gaps: Vec<Finding>,
    pub pages: u32,
    /// Whether the collection shrank while it was listed. Pages are cut by offset, so a deletion in mid-list makes
    /// another entry get skipped.
    pub has_shrunk: bool,
}

#[derive(Deserialize)]
struct Pagination {
    next_page: Option<u32>,
    total_entries: Option<u64>,
}

impl HcloudApi {
    pub fn new(
        endpoint: &Endpoint,
        token: &SecretString,
        observer: &Arc<dyn Observer>,
    ) -> Result<Self, String> {
        let tls = Tls::for_scheme(endpoint.is_https());
        let options =
            HttpOptions { account: super::ACCOUNT_ID.to_owned(), timeout: TIMEOUT, tls, secrets: Vec::new() };
        Ok(Self {
            http: Http::new(options, observer)?,
            endpoint: endpoint.clone(),
            token: token.clone(),
            budget: Mutex::new(None),
            calls_under_way: Arc::default(),
            server_pages: AtomicU32::new(1),
            actions: Actions::default(),
        })
    }

    /// Reads every page of a collection. If the collection shrinks meanwhile, it is listed once more.
    pub async fn list<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        collection: &str,
        filter: Option<(&str, &str)>,
    ) -> Result<ListedPages<T>, CloudError> {
        let listed = self.pages(operation, collection, filter).await?;
        if listed.has_shrunk { self.pages(operation, collection, filter).await } else { Ok(listed) }
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        collection: &str,
        filter: Option<(&str, &str)>,
    ) -> Result<ListedPages<T>, CloudError> {
        let mut listed = ListedPages { items: Vec::new(), gaps: Vec::new(), pages: 1, has_shrunk: false };
        let (noun, mut total) = (collection.trim_end_matches('s').replace('_', " "), None);
        let mut size = JsonSize::default();
        loop {
            let number = listed.pages.to_string();
            let query: Vec<_> =
                [("page", &*number), ("per_page", "50"), ("sort", "id")].into_iter().chain(filter).collect();
            let answer = self.get(operation, &[collection], &query).await?;
            let mut page: Page<'_> = body(&answer)?;
            answer.count_towards(&mut size)?;
            let lacking = |what: &str| answer.error_of(ErrorKind::BadAnswer, &format!("it has no {what}"));
            let Pagination { next_page, total_entries } =
                page.nested("meta", "pagination").ok_or_else(|| lacking("usable `meta.pagination`"))?;
            let entries =
                page.take_list(collection).ok_or_else(|| lacking(&format!("list of {collection}")))?;
            listed.items.extend(lenient::each(&entries, &noun, &mut listed.gaps));
            listed.has_shrunk |=
                total_entries.is_some() && total_entries < std::mem::replace(&mut total, total_entries);
            match next_page {
                None => return Ok(listed),
                Some(next) if listed.pages < next && next <= MAX_PAGES => listed.pages = next,
                Some(_) => {
                    let problem = format!("its pages do not end: they go back, or on past {MAX_PAGES}");
                    return Err(answer.error_of(ErrorKind::BadAnswer, &problem));
                }
            }
        }
    }

    pub fn pause(&self) -> Duration {
        self.pause_for(self.server_pages.load(Ordering::Relaxed))
    }

    /// The pause that the rate budget asks for before so many calls that can wait.
    pub fn pause_for(&self, calls: u32) -> Duration {
        self.budget().map_or(Duration::ZERO, |budget| budget.pause(calls))
    }

    pub fn has_budget_for_bulk(&self) -> bool {
        self.budget().is_none_or(|budget| budget.has_room_for_batch())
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
        self.call(operation, Method::GET, path, query, None).await
    }

    /// Sends a call, and retries it if it is rate limited. Such a call has had no effect, so this is safe for writes
    /// too.
    async fn call(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        json: Option<&HcloudRequest>,
    ) -> Result<Answer, CloudError> {
        let (_under_way, mut retries) = (Arc::clone(&self.calls_under_way), 0);
        loop {
            if let Some(wait) = self.budget().map(|budget| budget.wait()).filter(|wait| !wait.is_zero()) {
                tokio::time::sleep(wait.min(MAX_BUDGET_WAIT)).await;
            }
            let request = self.http.request(method.clone(), self.endpoint.url(path)).query(query);
            let request = request.header(header::AUTHORIZATION, secret_header("Bearer ", &self.token)?);
            let answer =
                self.http.send(operation, json.into_iter().fold(request, RequestBuilder::json)).await?;
            let is_limited = answer.status == StatusCode::TOO_MANY_REQUESTS;
            let number = |name| answer.header(name).and_then(|value| value.trim().parse().ok());
            // Reads of actions have a separate rate limit, so their headers are ignored.
            let reported =
                number("ratelimit-limit").zip(number("ratelimit-remaining")).filter(|_| path != ["actions"]);
            let Some((limit, remaining)) = reported else { return Ok(answer) };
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
