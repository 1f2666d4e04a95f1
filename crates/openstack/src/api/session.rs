//! Holds the token that all regions share, and renews it.

use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::CloudError;
use kubemoor_core::cloud::Observer;
use kubemoor_support::http::{Http, HttpOptions, LoginBackoff};
use tokio::sync::Mutex;

use super::keystone::{self, Token};
use crate::config::OpenStackConfig;

/// The pause is long because Keystone's lockout counts consecutive failures, however far apart they are.
const LONGEST_LOGIN_PAUSE: Duration = Duration::from_secs(3600);

pub struct KeystoneSession {
    http: Http,
    config: Arc<OpenStackConfig>,
    /// Locked across a login, so that concurrent calls share one.
    token: Mutex<(Option<Arc<Token>>, LoginBackoff)>,
}

impl KeystoneSession {
    pub fn new(config: &Arc<OpenStackConfig>, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        let http = |tls| {
            let secrets = vec![config.login.secret().clone()];
            Http::new(
                HttpOptions { account: "openstack".to_owned(), timeout: config.timeout, tls, secrets },
                observer,
            )
        };
        // A Keystone on plain HTTP may still list HTTPS services, but must also work with no CA roots on disk.
        let http = http(config.tls.clone()).or_else(|cause| {
            if config.auth_url.is_https() {
                Err(cause)
            } else {
                http(kubemoor_support::http::Tls::for_scheme(false))
            }
        })?;
        Ok(Self {
            http,
            config: Arc::clone(config),
            token: Mutex::new((None, LoginBackoff::new(LONGEST_LOGIN_PAUSE))),
        })
    }

    pub(super) fn http(&self) -> &Http {
        &self.http
    }

    pub(super) fn interface(&self) -> &str {
        self.config.interface
    }

    /// Returns a token other than `refused`. A token is renewed when a fifth of its life is left. If Keystone is down
    /// then, the old one is used until it expires.
    pub(super) async fn token(&self, refused: Option<&Arc<Token>>) -> Result<Arc<Token>, CloudError> {
        let (slot, backoff) = &mut *self.token.lock().await;
        slot.take_if(|token| {
            token.life_used() >= 1.0 || refused.is_some_and(|refused| Arc::ptr_eq(token, refused))
        });
        if let Some(token) = slot.as_ref().filter(|token| token.life_used() < 0.8) {
            return Ok(Arc::clone(token));
        }
        match backoff.attempt(keystone::log_in(&self.http, &self.config)).await {
            // Keeping it would fail every call until it expires, though Keystone may have been at fault for a moment.
            Ok(token) if token.catalog.is_empty() => Ok(slot.clone().unwrap_or_else(|| Arc::new(token))),
            Ok(token) => Ok(Arc::clone(slot.insert(Arc::new(token)))),
            Err(error) => slot.clone().ok_or(error),
        }
    }
}
