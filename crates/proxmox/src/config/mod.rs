//! The YAML file that the Go controller and the Go CSI driver share.

mod features;

use std::path::Path;

use kubemoor_core::label;
use kubemoor_support::config::yaml::Yaml;
use kubemoor_support::config::{Place, Sources};
use kubemoor_support::http::{Endpoint, Tls};
use secrecy::{ExposeSecret, SecretString};

pub use self::features::{FeatureConfig, NetworkFilter};
pub(crate) use self::features::{ORDER_IS_UNSETTLED, SETTLE_ORDER};

/// The Go programs have no key for a CA, so their users mount it here.
const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
const CLUSTER_KEYS: &[&str] = &[
    "url",
    "urls",
    "region",
    "insecure",
    "ca_file",
    "token_id",
    "token_secret",
    "token_id_file",
    "token_secret_file",
    "username",
    "password",
];

pub struct ProxmoxConfig {
    pub clusters: Vec<ClusterConfig>,
    pub features: FeatureConfig,
}

pub struct ClusterConfig {
    pub place: Place,
    /// Part of provider IDs and volume handles, so it can never change.
    pub region: String,
    /// Hosts of the one cluster, in order of preference.
    pub endpoints: Vec<Endpoint>,
    pub tls: Tls,
    pub login: ProxmoxLogin,
}

#[derive(Clone)]
pub enum ProxmoxLogin {
    Token { id: String, secret: SecretString },
    Password { username: String, password: SecretString },
}

impl ProxmoxConfig {
    pub fn read(sources: &mut Sources, path: Option<&Path>) -> Option<Self> {
        let flag = Place::named("--cloud-config");
        let Some(path) = path else {
            sources.error(
                &flag,
                "Proxmox needs a config file",
                "pass --cloud-config=/etc/proxmox/config.yaml",
            );
            return None;
        };
        let root = Yaml::read(sources, path, &flag)?;
        root.expect_map(sources, "the file")?.check_keys(sources, &["clusters", "features"]);
        let features = FeatureConfig::read(sources, root.get("features"));

        let listed = root.get("clusters");
        let entries = listed.and_then(Yaml::as_list).unwrap_or_default();
        if entries.is_empty() {
            let fix = "under `clusters:`, add `- url: …` with region, token_id and token_secret";
            sources.error(&listed.unwrap_or(&root).place, "no cluster is listed", fix);
        }
        sources.expect_few(&listed.unwrap_or(&root).place, entries.len(), "clusters")?;
        let mut clusters: Vec<ClusterConfig> = Vec::new();
        for entry in entries {
            let Some(cluster) = ClusterConfig::read(sources, entry) else { continue };
            if let Some(earlier) = clusters.iter().position(|earlier| earlier.region == cluster.region) {
                let message =
                    format!("region {:?} comes again later, so this entry is ignored", cluster.region);
                let fix = "give each cluster its own region; list several hosts of one cluster under `urls`";
                sources.warn(&clusters.remove(earlier).place, message, fix);
            }
            clusters.push(cluster);
        }
        (!sources.has_errors()).then_some(Self { clusters, features })
    }
}

impl ClusterConfig {
    fn read(sources: &mut Sources, entry: &Yaml) -> Option<Self> {
        entry.expect_map(sources, "this cluster")?.check_keys(sources, CLUSTER_KEYS);
        let (region, endpoints, login) =
            (region(sources, entry), endpoints(sources, entry), login(sources, entry));
        let mut tls = Tls::for_scheme(endpoints.iter().any(Endpoint::is_https));
        tls.insecure = entry.flag(sources, "insecure").unwrap_or(false);
        if let Some((path, place)) = entry.text(sources, "ca_file") {
            tls.trust_file(sources, Path::new(path), place);
            if tls.insecure {
                sources.warn(place, "ca_file has no effect while insecure is true", "remove insecure");
            }
        } else if sources.environment.has_mounted(Path::new(SYSTEM_BUNDLE)) {
            tls.trust_file(sources, Path::new(SYSTEM_BUNDLE), &entry.place);
        }
        Some(Self { place: entry.place.clone(), region: region?, endpoints, tls, login: login? })
    }

    pub fn account_id(&self) -> String {
        format!("proxmox/{}", self.region)
    }
}

fn region(sources: &mut Sources, entry: &Yaml) -> Option<String> {
    let Some((region, place)) = entry.text(sources, "region") else {
        sources.error(
            &entry.place,
            "this cluster has no region",
            "add `region: NAME`, a name that will never change",
        );
        return None;
    };
    if region.contains('/') {
        sources.error(
            place,
            "the region has a /, which would break provider IDs",
            "choose a name without one",
        );
    } else if !label::is_valid_value(region) {
        let message =
            format!("region {region:?} is no valid label value, so labels will spell it differently");
        sources.warn(place, message, "prefer letters, digits, '-', '_' and '.' for a new cluster");
    }
    Some(region.to_owned())
}

fn endpoints(sources: &mut Sources, entry: &Yaml) -> Vec<Endpoint> {
    let values = ["url", "urls"].into_iter().filter_map(|key| entry.get(key));
    let items: Vec<_> =
        values.flat_map(|value| value.as_list().unwrap_or(std::slice::from_ref(value))).collect();
    let example = "write it as `url: https://pve.example.com:8006/api2/json`";
    if items.iter().all(|item| item.is_null()) {
        sources.error(&entry.place, "this cluster has no url", example);
    }
    sources.expect_few(&entry.place, items.len(), "urls");
    let mut endpoints = Vec::new();
    for item in items.into_iter().filter(|item| !item.is_null()) {
        match item.as_text().unwrap_or_default().parse::<Endpoint>() {
            Ok(host) if host.segments().next().is_none() => endpoints.push(host.join(&["api2", "json"])),
            Ok(endpoint) => endpoints.push(endpoint),
            Err(problem) => sources.error(&item.place, format!("the url cannot be used: {problem}"), example),
        }
    }
    endpoints.dedup();
    endpoints
}

fn login(sources: &mut Sources, entry: &Yaml) -> Option<ProxmoxLogin> {
    let is_given =
        |key: &str| entry.get(key).and_then(Yaml::as_text).is_some_and(|text| !text.trim().is_empty());
    let has_token =
        ["token_id", "token_secret", "token_id_file", "token_secret_file"].into_iter().any(is_given);
    let missing = |sources: &mut Sources, key: &str| {
        let place = &entry.get(key).unwrap_or(entry).place;
        let fix = "give token_id and token_secret (or their _file forms), or username and password";
        sources.error(place, format!("this cluster has no {key}"), fix);
    };
    if !has_token && (is_given("username") || is_given("password")) {
        let username = entry.text(sources, "username").map(|(username, _)| username.to_owned());
        return match (username, entry.secret(sources, "password")) {
            (Some(username), Some(password)) => Some(ProxmoxLogin::Password { username, password }),
            (username, _) => {
                missing(sources, if username.is_none() { "username" } else { "password" });
                None
            }
        };
    }
    if is_given("username") && is_given("password") {
        sources.error(&entry.place, "this cluster has both a token and a password", "remove one of the two");
    }
    let [id, secret] = ["token_id", "token_secret"].map(|key| {
        if let Some(inline) = entry.secret(sources, key) {
            return Some(SecretString::from(inline.expose_secret().trim()));
        }
        let Some((path, place)) = entry.text(sources, &format!("{key}_file")) else {
            missing(sources, key);
            return None;
        };
        sources.read_secret(Path::new(path), place)
    });
    let id = id?.expose_secret().to_owned();
    // The ID is shown in messages, so one that may hold the secret is refused.
    if !id.contains('@') || !id.contains('!') || id.contains('=') {
        let place = &entry.get("token_id").or(entry.get("token_id_file")).unwrap_or(entry).place;
        sources.error(
            place,
            "the token ID is not of the form user@realm!name",
            "give the ID alone, without its secret",
        );
        return None;
    }
    Some(ProxmoxLogin::Token { id, secret: secret? })
}

#[cfg(test)]
mod tests;
