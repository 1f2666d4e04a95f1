//! The keys of `cloud.conf`, each with the place that gave it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kubemoor_support::config::{Place, Sources, parse_bool, parse_duration};
use secrecy::SecretString;

use super::gcfg::{self, GcfgEntry, SECRET_KEYS};

const CLASS_KEYS: &str = "floating-network-id floating-subnet-id floating-subnet floating-subnet-tags network-id subnet-id member-subnet-id";

const CLASS_SECTION: &str = "loadbalancerclass";
/// Classes are limited because each may hold a compiled regular expression.
const MAX_CLASSES: usize = 64;

/// Each section with its keys.
const SECTIONS: &[(&str, &[&str])] = &[
    (
        "global",
        &[
            "auth-url username user-id password tenant-id tenant-name domain-id domain-name",
            "user-domain-id user-domain-name tenant-domain-id tenant-domain-name",
            "application-credential-id application-credential-name application-credential-secret",
            "trust-id trustee-id trustee-password token region regions os-endpoint-type",
            "ca-file cert-file key-file tls-insecure use-clouds clouds-file cloud",
        ],
    ),
    ("networking", &["ipv6-support-disabled public-network-name internal-network-name address-sort-order"]),
    ("route", &["router-id"]),
    (
        "blockstorage",
        &[
            "node-volume-attach-limit rescan-on-resize ignore-volume-az ignore-volume-microversion",
            // Only the driver that was built into Kubernetes read these, and kOps still writes them.
            "bs-version trust-device-path",
        ],
    ),
    ("metadata", &["request-timeout search-order"]),
    (
        "loadbalancer",
        &[
            CLASS_KEYS,
            "enabled use-octavia lb-version lb-provider lb-method internal-lb manage-security-groups node-selector",
            "create-monitor monitor-delay monitor-timeout monitor-max-retries monitor-max-retries-down",
            "cascade-delete flavor-id availability-zone enable-ingress-hostname ingress-hostname-suffix",
            "default-tls-container-ref container-store max-shared-lb provider-requires-serial-api-calls",
        ],
    ),
    (CLASS_SECTION, &[CLASS_KEYS]),
];

/// What people write when they have `clouds.yaml` or an `openrc` in mind.
const MISNOMERS: [(&str, &str); 5] = [
    ("project-id", "tenant-id"),
    ("project-name", "tenant-name"),
    ("project-domain-id", "tenant-domain-id"),
    ("project-domain-name", "tenant-domain-name"),
    ("region-name", "region"),
];

/// The parsed `cloud.conf`. Outside the classes no key occurs in two sections, so keys are looked up by name alone.
pub(super) struct CloudConf {
    /// The place of the `[Global]` header, where missing keys are reported.
    pub start: Place,
    values: BTreeMap<String, Vec<(Option<String>, Place)>>,
    /// Each `[LoadBalancerClass "name"]`.
    pub classes: BTreeMap<String, CloudConf>,
    /// The name of each `[Global "name"]`, of which the Cinder driver may serve several.
    pub cloud_names: BTreeSet<String>,
    /// The entry of `clouds.yaml` that is in use.
    pub clouds_entry: Option<Place>,
    /// The name under which that entry gave each key.
    spellings: BTreeMap<String, &'static str>,
}

impl CloudConf {
    fn new(start: Place) -> Self {
        Self {
            start,
            values: Default::default(),
            classes: Default::default(),
            cloud_names: Default::default(),
            clouds_entry: None,
            spellings: Default::default(),
        }
    }

    /// Reads the files in turn, so that later ones win. Of the `[Global]` sections it takes that of `cloud`.
    pub fn read(
        sources: &mut Sources,
        paths: &[&Path],
        cloud: Option<&str>,
        named_at: &Place,
    ) -> Option<Self> {
        let mut settings =
            Self::new(paths.first().map_or_else(|| named_at.clone(), |path| Place::file(path).at(1)));
        for path in paths {
            settings.add_file(sources, path, cloud, named_at)?;
        }
        Some(settings)
    }

    fn add_file(
        &mut self,
        sources: &mut Sources,
        path: &Path,
        cloud: Option<&str>,
        named_at: &Place,
    ) -> Option<()> {
        let file = Place::file(path);
        let entries = gcfg::parse(&sources.read(path, named_at)?);
        let mut entries =
            entries.map_err(|error| sources.error(&file.at(error.line), error.problem, error.fix)).ok()?;
        let is_global = |entry: &GcfgEntry| entry.section == "global";
        self.cloud_names.extend(
            entries.iter().filter(|entry| is_global(entry)).filter_map(|entry| entry.subsection.clone()),
        );
        entries.retain(|entry| !is_global(entry) || entry.subsection.as_deref() == cloud);
        if let Some(header) = entries.iter().find(|entry| is_global(entry)) {
            self.start = file.at(header.line);
        }
        for entry in entries {
            let place = file.at(entry.line);
            let owner = match (entry.section == CLASS_SECTION, &entry.subsection) {
                (false, _) => &mut *self,
                (true, Some(name)) => {
                    self.classes.entry(name.clone()).or_insert_with(|| Self::new(place.clone()))
                }
                (true, None) => {
                    if entry.key.is_none() {
                        sources.warn(
                            &place,
                            "a class with no name is ignored",
                            "write [LoadBalancerClass \"name\"]",
                        );
                    }
                    continue;
                }
            };
            if is_known(sources, &entry, &place)
                && let Some(key) = entry.key
            {
                owner.values.entry(key).or_default().push((entry.value, place));
            }
        }
        if self.classes.len() > MAX_CLASSES {
            sources.error(&file, format!("there are more than {MAX_CLASSES} classes"), "remove some");
            return None;
        }
        Some(())
    }

    /// Gives a key a value unless it has one. `spelling` is its name at `place`.
    pub fn fill(&mut self, key: &str, spelling: &'static str, value: &str, place: &Place) {
        if self.get(key).is_none() {
            self.spellings.insert(key.to_owned(), spelling);
            self.values.insert(key.to_owned(), vec![(Some(value.to_owned()), place.clone())]);
        }
    }

    /// Whether `clouds.yaml` gave the key.
    pub fn is_from_yaml(&self, key: &str) -> bool {
        self.spellings.contains_key(key)
    }

    /// The last value of a key. Charts and kOps write unused keys as `""`, so empty is unset.
    pub fn get(&self, key: &str) -> Option<(&str, &Place)> {
        let (value, place) = self.values.get(key)?.last()?;
        Some((value.as_deref().filter(|value| !value.trim().is_empty())?, place))
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|(value, _)| value.trim().to_owned())
    }

    pub fn secret(&self, key: &str) -> Option<SecretString> {
        self.get(key).map(|(value, _)| value.into())
    }

    /// Each value of a repeated key. A key with no `=` clears the list.
    pub fn list(&self, key: &str) -> Vec<String> {
        let values = self.values.get(key).map_or(&[][..], Vec::as_slice);
        let since_cleared = values.rsplit(|(value, _)| value.is_none()).next().unwrap_or_default();
        since_cleared
            .iter()
            .filter_map(|(value, _)| value.clone())
            .filter(|value| !value.is_empty())
            .collect()
    }

    pub fn flag(&self, sources: &mut Sources, key: &str) -> bool {
        self.flag_or(sources, key, false)
    }

    pub fn flag_or(&self, sources: &mut Sources, key: &str, default: bool) -> bool {
        let is_bare =
            self.values.get(key).and_then(|values| values.last()).is_some_and(|(value, _)| value.is_none());
        is_bare
            || self
                .parsed(sources, key, |text| parse_bool(text).ok_or("expected true or false"))
                .unwrap_or(default)
    }

    pub fn duration(&self, sources: &mut Sources, key: &str) -> Option<std::time::Duration> {
        self.parsed(sources, key, parse_duration)
    }

    pub fn parsed<T>(
        &self,
        sources: &mut Sources,
        key: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Option<T> {
        let (text, place) = self.get(key)?;
        let (key, fix) = match self.spellings.get(key) {
            Some(&spelling) => (spelling, "correct the value"),
            None => (key, "correct the value; single quotes are ordinary characters in cloud.conf"),
        };
        parse(text.trim())
            .map_err(|problem| sources.error(place, format!("{key} cannot be used: {problem}"), fix))
            .ok()
    }
}

fn keys_of(lines: &'static [&'static str]) -> impl Iterator<Item = &'static str> {
    lines.iter().flat_map(|line| line.split(' '))
}

/// Whether an entry is a known key. Warns of unknown sections and keys.
fn is_known(sources: &mut Sources, entry: &GcfgEntry, place: &Place) -> bool {
    let Some((_, keys)) = SECTIONS.iter().find(|(name, _)| *name == entry.section) else {
        if entry.key.is_none() {
            sources.warn_unknown(place, "section", &entry.section, SECTIONS.iter().map(|(name, _)| *name));
        }
        return false;
    };
    let Some(key) = entry.key.as_deref() else { return false };
    if keys_of(keys).any(|known| known == key) {
        if SECRET_KEYS.contains(&key) {
            check_secret(sources, key, entry, place);
        }
        return true;
    }
    let ignored = format!("unknown key {key:?} is ignored");
    if let Some((_, meant)) = MISNOMERS.iter().find(|(misnomer, _)| *misnomer == key) {
        sources.warn(place, ignored, format!("did you mean {meant:?}?"));
    } else if let Some((section, _)) =
        SECTIONS.iter().find(|(_, keys)| keys_of(keys).any(|known| known == key))
    {
        sources.warn(place, ignored, format!("move it to section [{section}]"));
    } else if entry.value.is_none() && kubemoor_support::config::closest(key, keys_of(keys)).is_none() {
        // Do not quote the word: it may be the end of a password that was wrapped onto its own line.
        sources.warn(place, "a word with no value is ignored", "remove it, or join it to the line above");
    } else {
        sources.warn_unknown(place, "key", key, keys_of(keys));
    }
    false
}

fn check_secret(sources: &mut Sources, key: &str, entry: &GcfgEntry, place: &Place) {
    let fix = "if that is not meant, put the value in double quotes";
    if entry.may_be_cut {
        sources.warn(place, format!("{key} is cut short where a # or ; begins a comment"), fix);
    } else if entry.value.as_ref().is_some_and(|value| value.starts_with('\'') && value.ends_with('\'')) {
        sources.warn(place, format!("the single quotes around {key} are part of its value"), fix);
    }
}
