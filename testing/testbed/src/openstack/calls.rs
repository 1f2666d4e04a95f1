//! Any call to Neutron, Octavia or Cinder, as a project's user.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::Value;

use super::Project;
use super::session::Session;

/// One service. Paths are relative to its version, and may have a query.
pub struct Calls<'a> {
    session: &'a Session,
    base: String,
}

impl Project {
    /// Neutron, below `/v2.0`.
    pub fn neutron(&self) -> Calls<'_> {
        Calls { session: &self.session, base: format!("{}/v2.0", self.cloud.endpoints.neutron) }
    }

    /// Cinder, below `/v3`, at microversion 3.27.
    pub fn cinder(&self) -> Calls<'_> {
        Calls { session: &self.session, base: self.cloud.endpoints.cinder.clone() }
    }

    /// Nova, below `/v2.1`.
    pub fn nova(&self) -> Calls<'_> {
        Calls { session: &self.session, base: self.cloud.endpoints.nova.clone() }
    }

    /// Octavia, below `/v2/lbaas`.
    pub fn octavia(&self) -> Calls<'_> {
        Calls { session: &self.session, base: format!("{}/v2/lbaas", self.cloud.endpoints.octavia) }
    }
}

impl Calls<'_> {
    /// The entries on the first page of a collection.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let collection = path.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or(path);
        let page = self.send(Method::GET, path, None).await?;
        page[collection.replace('-', "_")]
            .as_array()
            .cloned()
            .with_context(|| format!("no {collection} in {page}"))
    }

    /// One object, or a page.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, None).await
    }

    /// Creates an object, and returns the answer.
    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.send(Method::POST, path, Some(body)).await
    }

    /// Changes an object, and returns the answer.
    pub async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.send(Method::PUT, path, Some(body)).await
    }

    /// Deletes an object.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None).await.map(drop)
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        self.session.send(method, &format!("{}/{path}", self.base), body).await
    }
}
