//! `clouds.yaml`, which fills what `cloud.conf` leaves empty.

use std::path::{Path, PathBuf};

use kubemoor_support::config::yaml::Yaml;
use kubemoor_support::config::{Place, Sources, parse_bool};
use secrecy::ExposeSecret;

use super::settings::CloudConf;

/// Keys under `auth`, with their names in `cloud.conf`.
const AUTH_KEYS: [(&str, &str); 19] = [
    ("auth_url", "auth-url"),
    ("username", "username"),
    ("user_id", "user-id"),
    ("password", "password"),
    ("project_id", "tenant-id"),
    ("project_name", "tenant-name"),
    ("tenant_id", "tenant-id"),
    ("tenant_name", "tenant-name"),
    ("domain_id", "domain-id"),
    ("domain_name", "domain-name"),
    ("user_domain_id", "user-domain-id"),
    ("user_domain_name", "user-domain-name"),
    ("project_domain_id", "tenant-domain-id"),
    ("project_domain_name", "tenant-domain-name"),
    ("application_credential_id", "application-credential-id"),
    ("application_credential_name", "application-credential-name"),
    ("application_credential_secret", "application-credential-secret"),
    ("token", "token"),
    ("trust_id", "trust-id"),
];

const CLOUD_KEYS: [(&str, &str); 6] = [
    ("region_name", "region"),
    ("endpoint_type", "os-endpoint-type"),
    ("interface", "os-endpoint-type"),
    ("cacert", "ca-file"),
    ("cert", "cert-file"),
    ("key", "key-file"),
];

/// Layers the chosen entry of `secure.yaml`, `clouds.yaml` and `clouds-public.yaml`, in that order.
pub(super) fn fill(sources: &mut Sources, settings: &mut CloudConf) -> Option<()> {
    let (path, named_at) = locate(sources, settings)?;
    let clouds = Yaml::read(sources, &path, &named_at)?;
    let (name, entry) = choose(sources, settings, &clouds)?;
    settings.clouds_entry = Some(entry.place.clone());

    let beside = path.parent().map(Path::to_owned);
    let secure = companion(sources, "secure", beside.as_deref());
    let profile = entry.get("profile").or(entry.get("cloud")).and_then(Yaml::as_text);
    let public = profile.and_then(|_| companion(sources, "clouds-public", beside.as_deref()));
    let secure = secure.as_ref().and_then(|file| file.get("clouds")?.get(name));
    let public =
        public.as_ref().and_then(|file| file.get("public-clouds").or(file.get("clouds"))?.get(profile?));
    for layer in [secure, Some(entry), public].into_iter().flatten() {
        fill_from(sources, settings, layer);
    }
    Some(())
}

/// Reports that a key is missing, in the words of the file that holds the login.
pub(super) fn report_lack(sources: &mut Sources, settings: &CloudConf, problem: &str, fix: &str) {
    match &settings.clouds_entry {
        Some(entry) => sources.error(entry, respell(problem), respell(fix)),
        None => sources.error(&settings.start, problem, fix),
    }
}

/// Rewrites the `cloud.conf` keys in a message to their `clouds.yaml` names.
fn respell(text: &str) -> String {
    let word = |word: &str| {
        let key = word.trim_end_matches([',', ';']);
        let known = AUTH_KEYS.iter().chain(&CLOUD_KEYS).find(|(_, setting)| *setting == key);
        known.map_or_else(|| word.to_owned(), |(spelling, _)| word.replace(key, spelling))
    };
    text.replace("in [Global]", "under `auth:`").split(' ').map(word).collect::<Vec<_>>().join(" ")
}

fn search(sources: &mut Sources, stem: &str, first: Option<&Path>) -> Option<PathBuf> {
    let home = sources.environment.get("HOME").map(|home| Path::new(home).join(".config/openstack"));
    let folders =
        [first.map(Path::to_owned), Some(PathBuf::from(".")), home, Some(PathBuf::from("/etc/openstack"))];
    let mut paths = folders
        .into_iter()
        .flatten()
        .flat_map(|folder| ["yaml", "yml"].map(|end| folder.join(format!("{stem}.{end}"))));
    paths.find(|path| sources.exists(path))
}

fn locate(sources: &mut Sources, settings: &CloudConf) -> Option<(PathBuf, Place)> {
    let variable = sources
        .environment
        .get("OS_CLIENT_CONFIG_FILE")
        .map(|path| (path.into(), Place::named("OS_CLIENT_CONFIG_FILE")));
    let named: Option<(PathBuf, Place)> =
        settings.get("clouds-file").map(|(path, place)| (path.trim().into(), place.clone())).or(variable);
    if let Some(named) = named.clone().filter(|(path, _)| sources.exists(path)) {
        return Some(named);
    }
    // A named file that is missing is reported when it is read.
    let found = search(sources, "clouds", None).map(|path| (path, settings.start.clone())).or(named);
    if found.is_none() {
        sources.error(
            &settings.start,
            "use-clouds is set, but there is no clouds.yaml",
            "name it in clouds-file",
        );
    }
    found
}

fn companion(sources: &mut Sources, stem: &str, beside: Option<&Path>) -> Option<Yaml> {
    let path = search(sources, stem, beside)?;
    Yaml::read(sources, &path, &Place::file(&path))
}

fn choose<'a>(sources: &mut Sources, settings: &CloudConf, file: &'a Yaml) -> Option<(&'a str, &'a Yaml)> {
    let listed = file.get("clouds").unwrap_or(file);
    let entries = file.get("clouds").map_or(&[][..], Yaml::entries);
    let wanted = settings.text("cloud").or_else(|| sources.environment.get("OS_CLOUD").map(str::to_owned));
    let chosen = match (&wanted, entries) {
        (Some(wanted), _) => entries.iter().rev().find(|(name, _)| name == wanted),
        (None, [only]) => Some(only),
        (None, _) => None,
    };
    if chosen.is_none() {
        let names: Vec<_> = entries.iter().map(|(name, _)| name.as_str()).collect();
        let problem =
            wanted.map_or("no cloud is chosen".to_owned(), |wanted| format!("there is no cloud {wanted:?}"));
        let fix =
            format!("set `cloud` in cloud.conf, or OS_CLOUD, to one of those under `clouds:` {names:?}");
        sources.error(&listed.place, problem, fix);
    }
    chosen.map(|(name, entry)| (name.as_str(), entry))
}

fn fill_from(sources: &mut Sources, settings: &mut CloudConf, entry: &Yaml) {
    let auth = entry.get("auth").and_then(|auth| auth.expect_map(sources, "auth"));
    if let Some(auth) = auth {
        auth.check_keys(sources, &AUTH_KEYS.map(|(key, _)| key));
    }
    for (parent, keys) in [(auth, &AUTH_KEYS[..]), (Some(entry), &CLOUD_KEYS[..])] {
        for (key, setting) in keys {
            if let Some((parent, given)) = parent.and_then(|parent| Some((parent, parent.get(key)?)))
                && let Some(value) = parent.secret(sources, key)
            {
                settings.fill(setting, key, value.expose_secret(), &given.place);
            }
        }
    }
    let unverified =
        entry.get("verify").filter(|verify| verify.as_text().and_then(parse_bool) == Some(false));
    if let Some(verify) = unverified.filter(|_| settings.get("tls-insecure").is_none()) {
        let fix = "give the CA as cacert, or set tls-insecure = true in cloud.conf";
        sources.warn(&verify.place, "verify: false is ignored, as in the Go controller", fix);
    }
}
