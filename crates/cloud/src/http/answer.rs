use kubemoor_core::cloud::{CloudError, ErrorKind};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LOCATION};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::lenient;

/// A whole HTTP response, of any status.
pub struct Answer {
    pub status: StatusCode,
    /// The text of the status line.
    pub reason: String,
    headers: HeaderMap,
    /// `None` when it is too large.
    body: Option<Vec<u8>>,
    call: String,
    secrets: Vec<SecretString>,
}

impl Answer {
    pub(super) async fn read(
        mut response: reqwest::Response,
        call: String,
        secrets: Vec<SecretString>,
        limit: usize,
    ) -> reqwest::Result<Self> {
        let status = response.status();
        let reason = match response.extensions().get::<hyper::ext::ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
            None => status.canonical_reason().unwrap_or_default().to_owned(),
        };
        let headers = std::mem::take(response.headers_mut());
        let announced = response.content_length().and_then(|length| usize::try_from(length).ok());
        let mut body = Vec::with_capacity(announced.unwrap_or(0).min(limit));
        while body.len() <= limit
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Self { status, reason, headers, body: (body.len() <= limit).then_some(body), call, secrets })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, CloudError> {
        let problem = match &self.body {
            None => "it is too large".to_owned(),
            Some(_) if self.is_web_page() => "it is an HTML page, from a proxy or a wrong URL".to_owned(),
            Some(body) => match lenient::decode(body) {
                Ok(value) => return Ok(value),
                Err(problem) => problem,
            },
        };
        Err(self.error_of(ErrorKind::BadAnswer, &format!("the answer cannot be used: {problem}")))
    }

    pub fn is_web_page(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.trim_ascii_start().starts_with(b"<"))
    }

    /// The error for an unwanted status. `text` is what the cloud's own error format says, if anything.
    pub fn error(&self, text: Option<&str>) -> CloudError {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => ErrorKind::Unauthorized,
            StatusCode::FORBIDDEN => ErrorKind::Forbidden,
            StatusCode::TOO_MANY_REQUESTS => ErrorKind::RateLimited,
            _ => ErrorKind::BadAnswer,
        };
        match (text, self.header(LOCATION.as_str())) {
            (_, Some(target)) if self.status.is_redirection() => {
                let target = target.split('?').next().unwrap_or_default();
                self.error_of(kind, &format!("redirects to {target}")).with_fix("configure the final URL")
            }
            (None, _) if self.is_web_page() => {
                self.error_of(kind, "an HTML page, from a proxy or a wrong URL")
            }
            (text, _) => self.error_of(kind, text.unwrap_or(&self.reason)),
        }
    }

    pub fn error_of(&self, kind: ErrorKind, text: &str) -> CloudError {
        CloudError::new(
            kind,
            format!("{} answered {}: {}", self.call, self.status.as_u16(), self.redact(text.trim())),
        )
    }

    fn redact(&self, text: &str) -> String {
        // Blanking a very short secret would spell it out through the words that it mangles.
        let secrets = self.secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| secret.len() >= 4);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer(status: u16, body: &'static str, limit: usize) -> Answer {
        let response = hyper::Response::builder().status(status).body(body).unwrap();
        Answer::read(response.into(), "GET /x".into(), vec!["hunter2".into()], limit).await.unwrap()
    }

    #[tokio::test]
    async fn a_secret_that_the_server_repeats_is_blanked() {
        let error = answer(401, "", 100).await.error(Some("bad token hunter2"));
        assert_eq!(
            (error.kind, &*error.detail),
            (ErrorKind::Unauthorized, "GET /x answered 401: bad token [redacted]")
        );
    }

    #[tokio::test]
    async fn unusable_bodies_are_named_and_never_quoted() {
        for (body, cause) in [
            ("<html>secret", "HTML page"),
            ("[1, 2", "cut short"),
            ("[\"secret\"]", "`[0]` has an unexpected value"),
            ("[1,1,1,1,1,1,1,1,1,1,1]", "too large"),
        ] {
            let error = answer(200, body, 20).await.json::<Vec<u32>>().unwrap_err();
            assert!(error.detail.contains(cause) && !error.detail.contains("secret"), "{error}");
        }
    }
}
