//! A small HTTP client that keeps everything about an answer.

use std::time::{Duration, Instant};

use hyper::ext::ReasonPhrase;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, Method, RequestBuilder};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    /// The text of the status line, if it is not the standard one.
    pub reason: String,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The member `key` of each entry of the array `collection`.
    pub fn column(&self, collection: &str, key: &str) -> Value {
        let entries =
            self.json[collection].as_array().unwrap_or_else(|| panic!("no {collection} in {self:?}"));
        entries.iter().map(|entry| entry[key].clone()).collect()
    }
}

/// Calls under one base URL, with the same headers.
#[derive(Clone)]
pub struct Api {
    http: Client,
    base: String,
    headers: HeaderMap,
}

impl Api {
    pub fn new(base: &str) -> Self {
        Self::trusting(base, None)
    }

    pub fn trusting(base: &str, ca_pem: Option<&str>) -> Self {
        let roots = ca_pem.map(|pem| Certificate::from_pem(pem.as_bytes()).unwrap());
        let http = Client::builder().no_proxy().tls_certs_only(roots).timeout(PATIENCE).build().unwrap();
        Self { http, base: base.into(), headers: HeaderMap::new() }
    }

    /// The same headers, for another service.
    pub fn at(&self, base: &str) -> Self {
        Self { base: base.into(), ..self.clone() }
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(name, value.parse().unwrap());
        api
    }

    /// `path` may also be a whole URL, as links are.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = if path.starts_with("http") { path.into() } else { format!("{}{path}", self.base) };
        assert!(url.contains("://127.0.0.1:"), "{url} is not on loopback");
        self.http.request(method, url).headers(self.headers.clone())
    }

    pub async fn try_get(&self, path: &str) -> reqwest::Result<Answer> {
        send(self.request(Method::GET, path)).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.try_get(path).await.unwrap()
    }

    pub async fn post(&self, path: &str, body: &Value) -> Answer {
        send(self.request(Method::POST, path).json(body)).await.unwrap()
    }

    /// Sends the members of `parameters` as a form, or in the query where the method takes no body.
    pub async fn form(&self, method: &str, path: &str, parameters: &Value) -> Answer {
        let request = self.request(method.parse().unwrap(), path);
        let has_body = matches!(method, "POST" | "PUT");
        send(if has_body { request.form(parameters) } else { request.query(parameters) }).await.unwrap()
    }
}

pub async fn send(request: RequestBuilder) -> reqwest::Result<Answer> {
    let response = request.send().await?;
    let reason = response.extensions().get::<ReasonPhrase>().map(ReasonPhrase::as_bytes).unwrap_or_default();
    let reason = String::from_utf8_lossy(reason).into_owned();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().await?;
    Ok(Answer { status, reason, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
