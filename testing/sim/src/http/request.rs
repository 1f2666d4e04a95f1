//! A request that has been read whole.

use std::sync::Arc;

use hyper::body::Bytes;
use hyper::http::request::Parts;

pub(crate) struct Request {
    head: Parts,
    /// The scheme, host and port of the endpoint, for links.
    pub origin: Arc<str>,
    pub query: Query,
    pub body: Bytes,
}

impl Request {
    pub fn new(origin: Arc<str>, head: Parts, body: Bytes) -> Self {
        let query = Query::parse(head.uri.query().unwrap_or_default().as_bytes());
        Self { head, origin, query, body }
    }

    pub fn method(&self) -> &str {
        self.head.method.as_str()
    }

    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    /// The path with its query.
    pub fn target(&self) -> &str {
        self.head.uri.path_and_query().map_or("", |target| target.as_str())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// This request's URL, with the `dropped` parameters left out and the `added` ones appended.
    pub fn link(&self, dropped: &[&str], added: &[(&str, &str)]) -> String {
        let kept = self.query.pairs().filter(|(key, _)| !dropped.contains(key));
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).extend_pairs(added).finish();
        format!("{}{}?{query}", self.origin, self.path())
    }
}

/// The decoded pairs of a query string or form, in order.
#[derive(Default)]
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(encoded: &[u8]) -> Self {
        form_urlencoded::parse(encoded).into_owned().collect()
    }

    /// The last value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs().rfind(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn all(&self, key: &str) -> Vec<&str> {
        self.pairs().filter(|(name, _)| *name == key).map(|(_, value)| value).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.pairs().map(|(key, _)| key)
    }

    pub fn pairs(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl FromIterator<(String, String)> for Query {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}
