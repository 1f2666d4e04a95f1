//! Authenticated JSON calls.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The first that takes tags when a server is created.
const NOVA_MICROVERSION: &str = "2.52";

#[derive(Deserialize)]
pub(super) struct Endpoints {
    pub(super) keystone: String,
    pub(super) nova: String,
    pub(super) neutron: String,
    pub(super) octavia: String,
    pub(super) cinder: String,
}

/// A user, logged in to the project of the same name.
pub(super) struct Session {
    http: Client,
    pub(super) token: String,
    /// Where Cinder's microversion is to be sent.
    cinder: String,
}

impl Session {
    pub(super) async fn log_in(endpoints: &Endpoints, name: &str, password: &str) -> Result<Self> {
        let http = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            // The services close idle connections soon, and a call that meets the closing would fail.
            .pool_max_idle_per_host(0)
            .timeout(CALL_TIMEOUT)
            .build()?;
        let user = json!({"name": name, "password": password, "domain": {"id": "default"}});
        let login = json!({"auth": {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": name, "domain": {"id": "default"}}},
        }});
        let response = http.post(format!("{}/auth/tokens", endpoints.keystone)).json(&login).send().await?;
        let token = response.headers().get("X-Subject-Token").cloned();
        decode(response).await?;
        Ok(Self {
            http,
            cinder: endpoints.cinder.clone(),
            token: token.context("Keystone sent no token")?.to_str()?.to_owned(),
        })
    }

    /// The object at `url`, or `None` if there is none.
    pub(super) async fn find(&self, url: &str) -> Result<Option<Value>> {
        let response = self.request(Method::GET, url).send().await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        decode(response).await.map(Some)
    }

    pub(super) async fn get(&self, url: &str) -> Result<Value> {
        self.send(Method::GET, url, None).await
    }

    /// Creates a `kind` in the collection that is its plural under `base`, and returns the object.
    pub(super) async fn create(&self, base: &str, kind: &str, fields: Value) -> Result<Value> {
        let mut answer =
            self.send(Method::POST, &format!("{base}/{kind}s"), Some(json!({kind: fields}))).await?;
        Ok(answer[kind].take())
    }

    pub(super) async fn send(&self, method: Method, url: &str, body: Option<Value>) -> Result<Value> {
        let mut request = self.request(method, url);
        if let Some(body) = body {
            request = request.json(&body);
        }
        decode(request.send().await?).await
    }

    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        let request = self.http.request(method, url).header("X-Auth-Token", &self.token);
        let mut versions = reqwest::header::HeaderMap::new();
        if url.starts_with(&self.cinder) {
            versions
                .insert("OpenStack-API-Version", reqwest::header::HeaderValue::from_static("volume 3.27"));
        }
        request.header("X-OpenStack-Nova-API-Version", NOVA_MICROVERSION).headers(versions)
    }
}

async fn decode(response: Response) -> Result<Value> {
    let (url, status) = (response.url().clone(), response.status());
    let body = response.text().await?;
    ensure!(status.is_success(), "{url} answered {status}: {body}");
    if body.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&body).with_context(|| format!("{url} answered {body}"))
}

/// The string at a JSON pointer.
pub(super) fn text(value: &Value, pointer: &str) -> Result<String> {
    let found = value.pointer(pointer).and_then(Value::as_str);
    Ok(found.with_context(|| format!("no string at {pointer} in {value}"))?.to_owned())
}
