//! A kubeconfig's `auth-provider: oidc`.
//!
//! kube can refresh such a token too, but it ignores `idp-certificate-authority`, and it does not save a rotated
//! refresh token. Where a refresh token is good for one use, one `doctor` would then log kubectl out.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::{fs, process};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use kube::Config;
use kubemoor_tls::Trust;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::pool::ClientPool;
use super::proxy::Proxy;

/// A token is renewed this many seconds before it expires.
const MARGIN_SECONDS: f64 = 10.0;
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// Tokens are saved by text replacement, and a shorter token could match elsewhere in the kubeconfig by chance.
const MIN_SAVED_TOKEN_BYTES: usize = 16;

pub(super) struct Oidc {
    settings: HashMap<String, String>,
    kubeconfigs: Vec<PathBuf>,
    /// Locked across a refresh, so that concurrent requests share one.
    tokens: Mutex<Tokens>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    #[serde(default)]
    refresh_token: String,
}

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

impl Oidc {
    pub fn new(
        mut settings: HashMap<String, String>,
        kubeconfigs: Vec<PathBuf>,
    ) -> Result<Self, &'static str> {
        settings.retain(|_, value| !value.is_empty());
        let [id_token, refresh_token] =
            ["id-token", "refresh-token"].map(|key| settings.remove(key).unwrap_or_default());
        if id_token.is_empty() && refresh_token.is_empty() {
            return Err(
                "the kubeconfig's OIDC user has neither an id-token nor a refresh-token; log in again",
            );
        }
        Ok(Self { settings, kubeconfigs, tokens: Mutex::new(Tokens { id_token, refresh_token }) })
    }

    pub async fn header(&self) -> Result<HeaderValue, String> {
        let mut tokens = self.tokens.lock().await;
        if !is_current(&tokens.id_token, Timestamp::now()) && !tokens.refresh_token.is_empty() {
            let refreshed = Box::pin(self.refresh(&tokens.refresh_token)).await;
            let mut new = refreshed.map_err(|cause| format!("cannot refresh the OIDC token: {cause}"))?;
            if new.refresh_token.is_empty() {
                new.refresh_token.clone_from(&tokens.refresh_token);
            }
            if let Err(error) = self.kubeconfigs.iter().try_for_each(|path| save(path, &tokens, &new)) {
                tracing::warn!(%error, "cannot save the new OIDC tokens in the kubeconfig");
            }
            *tokens = new;
        }
        let mut header = HeaderValue::try_from(format!("Bearer {}", tokens.id_token))
            .map_err(|_| "the OIDC token has a character that HTTP cannot carry")?;
        header.set_sensitive(true);
        Ok(header)
    }

    fn setting(&self, key: &str) -> Result<&str, String> {
        self.settings.get(key).map(String::as_str).ok_or_else(|| format!("the kubeconfig has no {key}"))
    }

    async fn refresh(&self, refresh_token: &str) -> Result<Tokens, String> {
        let (issuer, client) = (self.setting("idp-issuer-url")?, self.setting("client-id")?);
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let Discovery { token_endpoint } = self.ask(Request::get(url), String::new()).await?;

        let form = |credentials: &[(&str, &str)]| {
            let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(grant)
                .extend_pairs(credentials)
                .finish()
        };
        let post =
            || Request::post(&token_endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let Ok(secret) = self.setting("client-secret") else {
            return self.ask(post(), form(&[("client_id", client)])).await;
        };
        // OAuth has two ways to send a client's secret, and a provider may take only one.
        let [user, password] =
            [client, secret].map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        let basic = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
        match self.ask(post().header(AUTHORIZATION, basic), form(&[])).await {
            Err(_) => self.ask(post(), form(&[("client_id", client), ("client_secret", secret)])).await,
            tokens => tokens,
        }
    }

    /// Sends a request to the OIDC provider, within the deadline of the API request that needs the token. Errors never
    /// quote the response, which may hold tokens.
    async fn ask<T: DeserializeOwned>(
        &self,
        request: http::request::Builder,
        body: String,
    ) -> Result<T, String> {
        let request = request.header(ACCEPT, "application/json").body(body.into_bytes().into());
        let request = request.map_err(|_| "the provider's address is no URL")?;
        let response = self.pool(request.uri())?.send(request).await.map_err(|error| super::cause(&error))?;
        if !response.status().is_success() {
            return Err(format!("the provider answers {}; log in again", response.status()));
        }
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
        serde_json::from_slice(&body.map_err(|error| super::cause(&*error))?.to_bytes())
            .map_err(|_| "the provider's answer is not as OIDC has it".to_owned())
    }

    fn pool(&self, url: &Uri) -> Result<ClientPool, String> {
        let inline =
            self.settings.get("idp-certificate-authority-data").map(|data| STANDARD.decode(data).ok());
        let pem =
            inline.or_else(|| self.settings.get("idp-certificate-authority").map(|path| fs::read(path).ok()));
        let mut config = Config::new(url.clone());
        if let Some(pem) = pem {
            let trust = pem.and_then(|pem| Trust::from_pem(&pem));
            let trust = trust.ok_or("idp-certificate-authority cannot be read, or holds no certificate")?;
            config.root_cert = Some(trust.certificates().iter().map(|one| one.to_vec()).collect());
        }
        ClientPool::new(&config, Proxy::from_environment(url)?)
    }
}

fn is_current(id_token: &str, now: Timestamp) -> bool {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }
    let claims =
        id_token.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok());
    let claims = claims.and_then(|json| serde_json::from_slice::<Claims>(&json).ok());
    claims.is_some_and(|claims| now.as_second() as f64 + MARGIN_SECONDS < claims.exp)
}

/// Replaces the tokens in the file's text, which keeps its layout and comments.
fn save(path: &Path, old: &Tokens, new: &Tokens) -> io::Result<()> {
    // A kubeconfig that came through a pipe cannot be read again or written.
    if !path.is_file() {
        return Ok(());
    }
    let path = path.canonicalize()?;
    let before = fs::read_to_string(&path)?;
    let needs_no_quotes =
        |token: &str| token.chars().all(|c| c.is_ascii_alphanumeric() || "-._~+/=".contains(c));
    let after = [(&old.id_token, &new.id_token), (&old.refresh_token, &new.refresh_token)]
        .into_iter()
        .filter(|(old, new)| old.len() >= MIN_SAVED_TOKEN_BYTES && needs_no_quotes(new))
        .fold(before.clone(), |text, (old, new)| text.replace(old, new));
    if after == before {
        return Ok(());
    }
    let next = path.with_added_extension(format!("kubemoor-{}", process::id()));
    let original = path.metadata()?;
    let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&next)?;
    let mut replace = || {
        file.write_all(after.as_bytes())?;
        // Under sudo, the file would otherwise become root's.
        fchown(&file, Some(original.uid()), Some(original.gid()))?;
        file.set_permissions(original.permissions())?;
        file.sync_all()?;
        fs::rename(&next, &path)
    };
    replace().inspect_err(|_| _ = fs::remove_file(&next))
}
