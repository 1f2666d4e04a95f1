use kubemoor_core::JsonSize;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LOCATION};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::lenient;

/// The size limit for all pages of one list together.
const LIST_LIMIT: JsonSize = JsonSize::LIMIT.times(2);
/// A body needs a semaphore permit to grow past this, so that many concurrent calls cannot each buffer a huge one.
const SMALL_BODY_BYTES: usize = 512 << 10;
/// Error texts are capped, as one may be stored for each instance.
const MAX_ERROR_BYTES: usize = 4096;

/// A whole HTTP response, of any status.
pub struct Answer {
    pub status: StatusCode,
    /// The text of the status line.
    pub reason: String,
    headers: HeaderMap,
    /// The body, or a description of the size limit that it exceeds.
    body: Result<Vec<u8>, String>,
    size: JsonSize,
    call: String,
    secrets: Vec<SecretString>,
}

impl Answer {
    pub(super) async fn read(
        mut response: reqwest::Response,
        call: String,
        secrets: Vec<SecretString>,
        large_bodies: &Semaphore,
    ) -> reqwest::Result<Self> {
        let status = response.status();
        let reason = match response.extensions().get::<hyper::ext::ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
            None => status.canonical_reason().unwrap_or_default().to_owned(),
        };
        let headers = std::mem::take(response.headers_mut());
        let (size, body) = read_body(response, large_bodies).await?;
        let body = size.within(JsonSize::LIMIT).map(|()| body);
        Ok(Self { status, reason, headers, body, size, call, secrets })
    }

    /// Adds this page to the size of a list, and fails once that is too large.
    pub fn count_towards(&self, list: &mut JsonSize) -> Result<(), CloudError> {
        *list += self.size;
        list.within(LIST_LIMIT).map_err(|excess| {
            self.error_of(ErrorKind::BadAnswer, &format!("the list is too large: its pages have {excess}"))
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, CloudError> {
        let problem = match &self.body {
            Err(excess) => format!("it is too large, with {excess}"),
            Ok(_) if self.is_web_page() => "it is an HTML page, from a proxy or a wrong URL".to_owned(),
            Ok(body) => match lenient::decode(body) {
                Ok(value) => return Ok(value),
                Err(problem) => problem,
            },
        };
        Err(self.error_of(ErrorKind::BadAnswer, &format!("the answer cannot be used: {problem}")))
    }

    pub fn is_web_page(&self) -> bool {
        self.body.as_ref().is_ok_and(|body| body.trim_ascii_start().starts_with(b"<"))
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
        let text = self.redact(text.trim());
        let text = &text[..text.floor_char_boundary(MAX_ERROR_BYTES)];
        CloudError::new(kind, format!("{} answered {}: {text}", self.call, self.status.as_u16()))
    }

    fn redact(&self, text: &str) -> String {
        // A very short secret is not redacted: it also occurs inside ordinary words, and the gaps would reveal it.
        let secrets = self.secrets.iter().map(ExposeSecret::expose_secret).filter(|secret| secret.len() >= 4);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}

/// Stops, with an empty body, as soon as it is known to have too many bytes.
async fn read_body(
    mut response: reqwest::Response,
    turns: &Semaphore,
) -> reqwest::Result<(JsonSize, Vec<u8>)> {
    let announced =
        response.content_length().map_or(0, |length| usize::try_from(length).unwrap_or(usize::MAX));
    let (mut body, mut turn) = (Vec::new(), None);
    while let Some(chunk) = response.chunk().await? {
        let bytes = announced.max(body.len() + chunk.len());
        if bytes > JsonSize::LIMIT.bytes {
            return Ok((JsonSize { bytes: JsonSize::LIMIT.bytes + 1, ..JsonSize::default() }, Vec::new()));
        }
        if bytes > SMALL_BODY_BYTES && turn.is_none() {
            turn = turns.acquire().await.ok();
        }
        body.reserve(bytes - body.len());
        body.extend_from_slice(&chunk);
    }
    Ok((JsonSize::of(&body), body))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer(status: u16, body: &str) -> Answer {
        let response = hyper::Response::builder().status(status).body(body.to_owned()).unwrap();
        Answer::read(response.into(), "GET /x".into(), vec!["hunter2".into()], &Semaphore::new(1))
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn a_secret_that_the_server_repeats_is_blanked() {
        let error = answer(401, "").await.error(Some("bad token hunter2"));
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
            (&"1,".repeat(2_000_000), "too large, with more than 2000000 values"),
        ] {
            let error = answer(200, body).await.json::<Vec<u32>>().unwrap_err();
            assert!(error.detail.contains(cause) && !error.detail.contains("secret"), "{error}");
        }
    }

    #[tokio::test]
    async fn a_long_complaint_is_cut_after_its_secrets_are_blanked() {
        let text = format!("{}hunter2{}", "x".repeat(MAX_ERROR_BYTES - 4), "é".repeat(9000));
        assert!(answer(500, "").await.error(Some(&text)).detail.ends_with("x[red"));
    }
}
