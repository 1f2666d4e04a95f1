//! An answer that has not been sent yet.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::Value;

pub(crate) struct Reply {
    pub status: u16,
    /// Replaces the standard text of the status line.
    pub reason: Option<String>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
    /// How long the vendor holds this answer back.
    pub delay: Duration,
}

pub(crate) enum Body {
    Json(Value),
    Text(String),
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self::text(status, String::new())
    }

    /// A body with no content type.
    pub fn text(status: u16, text: String) -> Self {
        Self { status, reason: None, headers: Vec::new(), body: Body::Text(text), delay: Duration::ZERO }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self { body: Body::Json(body), ..Self::empty(status) }.header("content-type", "application/json")
    }

    /// The page that a web server or proxy makes up for a status.
    pub fn html(status: u16) -> Self {
        let title = format!("{status} {}", status_text(status));
        let page =
            format!("<html>\n<head><title>{title}</title></head>\n<body><h1>{title}</h1></body>\n</html>\n");
        Self::text(status, page).header("content-type", "text/html")
    }

    /// Sets a header, replacing an earlier one of that name.
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.retain(|(earlier, _)| *earlier != name);
        self.headers.push((name, value.to_string()));
        self
    }
}

pub(crate) fn status_text(status: u16) -> &'static str {
    StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Error")
}
