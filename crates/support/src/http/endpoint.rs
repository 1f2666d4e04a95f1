use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use url::Url;

/// The base URL of an API. It has no credentials in it, so it is safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut url =
            Url::parse(text.trim()).map_err(|_| "it is not a URL that begins with https:// or http://")?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("it does not begin with https:// or http://");
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("it has a user name or password in it");
        }
        url.set_query(None);
        url.set_fragment(None);
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(&path);
        Ok(Self(url))
    }
}

impl Endpoint {
    /// Appends path segments. Each stays one segment, whatever characters it has.
    #[must_use]
    pub fn join(&self, segments: &[&str]) -> Self {
        let mut url = self.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments.iter().copied().map(survivable));
        }
        Self(url)
    }

    pub fn url(&self, segments: &[&str]) -> Url {
        self.join(segments).0
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.path().split('/').filter(|segment| !segment.is_empty())
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }
}

/// URL parsing drops tabs and line ends, and resolves `.` and `..` even when they are escaped. So these are escaped
/// twice: the request then finds nothing, instead of reaching the parent path or another object.
fn survivable(segment: &str) -> Cow<'_, str> {
    match segment {
        "." | ".." => segment.replace('.', "%2E").into(),
        _ if segment.contains(['\t', '\n', '\r']) => {
            segment.replace('%', "%25").replace('\t', "%09").replace('\n', "%0A").replace('\r', "%0D").into()
        }
        _ => segment.into(),
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_stays_inside_its_path_segment() {
        let endpoint: Endpoint = " https://cloud.example/v1/ ".parse().unwrap();
        assert_eq!(endpoint.url(&["a", "../b?c#d"]).as_str(), "https://cloud.example/v1/a/..%2Fb%3Fc%23d");
        for (name, path) in [("..", "/v1/a/%252E%252E"), (".\t.", "/v1/a/.%2509."), ("b\n", "/v1/a/b%250A")] {
            assert_eq!(endpoint.url(&["a", name]).path(), path);
        }
    }

    #[test]
    fn only_plain_web_urls_are_endpoints() {
        for text in ["pve.example:8006", "ftp://pve.example", "https://root:secret@pve.example", ""] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
