//! The file that `--config` names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kubemoor_core::{abridged, label};
use secrecy::ExposeSecret;

use crate::config::yaml::Yaml;
use crate::config::{Diagnostic, Environment, Place, Sources, closest};

const HEADER: [(&str, &str); 2] = [("apiVersion", "kubemoor.dev/v1alpha1"), ("kind", "Config")];
const DEFAULT_KEY: &str = "defaultLoadBalancerCloud";
const FILE_KEY: &str = "configFile";
/// A limit is needed because each cloud has connections and tasks of its own.
const MAX_CLOUDS: usize = 64;

/// A kind of cloud that the file may name.
#[derive(Clone, Copy)]
pub struct Schema {
    /// The values of `provider`, the usual one first.
    pub names: &'static [&'static str],
    /// Whether it is configured by a file.
    pub has_file: bool,
    /// The variables that it reads.
    pub variables: fn() -> Vec<String>,
}

pub struct CloudsConfig {
    pub clouds: Vec<Cloud>,
    /// The name of one of `clouds`.
    pub default: Option<(String, Place)>,
}

pub struct Cloud {
    pub name: String,
    pub kind: Schema,
    pub file: Option<PathBuf>,
    /// Only this cloud's variables, and none of the process's, so that no cloud gets another's credentials.
    pub environment: Environment,
    pub place: Place,
    /// Where each variable, and the file, is given.
    origins: BTreeMap<String, Place>,
}

impl CloudsConfig {
    /// Reports every problem to `sources`, and returns the clouds that have none.
    pub fn read(sources: &mut Sources, path: &Path, kinds: &[Schema]) -> Option<Self> {
        let root = Yaml::read(sources, path, &Place::named("--config"))?;
        root.expect_map(sources, "the file")?;
        check_header(sources, &root)?;
        root.check_keys(sources, &["apiVersion", "kind", "clouds", DEFAULT_KEY]);

        let listed = root.get("clouds");
        let entries = listed.and_then(Yaml::as_list).unwrap_or_default();
        let place = &listed.unwrap_or(&root).place;
        if entries.is_empty() {
            let fix = "under `clouds:`, add `- name: …` with its provider, and configFile or variables";
            sources.error(place, "no cloud is listed", fix);
        } else if entries.len() > MAX_CLOUDS {
            sources.error(place, format!("more than {MAX_CLOUDS} clouds are listed"), "list fewer");
            return None;
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let (mut clouds, mut names) = (Vec::new(), Vec::new());
        for entry in entries {
            let Some(entry) = entry.expect_map(sources, "this cloud") else { continue };
            entry.check_keys(sources, &["name", "provider", FILE_KEY, "variables"]);
            let (name, kind) = (name(sources, entry, &names), kind(sources, entry, kinds));
            names.extend(name.clone());
            clouds.extend(
                name.zip(kind).and_then(|(name, kind)| Cloud::read(sources, entry, name, kind, folder)),
            );
        }
        let default =
            root.text(sources, DEFAULT_KEY).map(|(name, place)| (name.to_lowercase(), place.clone()));
        let is_unknown = |(name, _): &&(String, _)| names.len() == entries.len() && !names.contains(name);
        if let Some((_, place)) = default.as_ref().filter(is_unknown) {
            sources.error(place, format!("{DEFAULT_KEY} names no cloud"), one_of(&names));
        }
        Some(Self { clouds, default })
    }
}

fn one_of(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    format!("write one of: {}", abridged(names))
}

/// Checks `apiVersion` and `kind`. If they are wrong, reading stops, so that a file of another kind does not yield a
/// complaint for each key.
fn check_header(sources: &mut Sources, root: &Yaml) -> Option<()> {
    let is_right = HEADER.map(|(key, expected)| {
        let given = root.text(sources, key);
        let is_right = given.is_some_and(|(text, _)| text.eq_ignore_ascii_case(expected));
        if !is_right {
            let fix =
                format!("write `{key}: {expected}`; a Go controller's own file goes with --cloud-config");
            let (place, state) =
                given.map_or((&root.place, "is missing"), |(_, place)| (place, "is unknown"));
            sources.error(place, format!("the {key} {state}"), fix);
        }
        is_right
    });
    (is_right == [true; 2]).then_some(())
}

/// The cloud's name, in lower case. It is restricted because it goes into annotations and metrics.
fn name(sources: &mut Sources, entry: &Yaml, taken: &[String]) -> Option<String> {
    let Some((name, place)) = entry.text(sources, "name") else {
        sources.error(&entry.place, "this cloud has no name", "add `name: NAME`");
        return None;
    };
    let name = name.to_lowercase();
    if !label::is_valid_value(&name) {
        let fix = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends";
        sources.error(place, "this cannot be a cloud's name", fix);
    } else if taken.contains(&name) {
        sources.error(place, format!("an earlier cloud is named {name:?} too"), "give each its own name");
    } else {
        return Some(name);
    }
    None
}

fn kind(sources: &mut Sources, entry: &Yaml, kinds: &[Schema]) -> Option<Schema> {
    let usual = || kinds.iter().filter_map(|kind| kind.names.first().copied());
    let Some((name, place)) = entry.text(sources, "provider") else {
        sources.error(&entry.place, "this cloud has no provider", one_of(usual()));
        return None;
    };
    let kind = kinds.iter().find(|kind| kind.names.iter().any(|own| own.eq_ignore_ascii_case(name)));
    if kind.is_none() {
        let fix = closest(name, usual())
            .map_or_else(|| one_of(usual()), |meant| format!("did you mean {meant:?}?"));
        sources.error(place, "there is no such provider", fix);
    }
    kind.copied()
}

impl Cloud {
    fn read(sources: &mut Sources, entry: &Yaml, name: String, kind: Schema, folder: &Path) -> Option<Self> {
        let (mut origins, mut variables, mut is_whole) = (BTreeMap::new(), BTreeMap::new(), true);
        let given = entry.text(sources, FILE_KEY);
        match given {
            Some((_, place)) if kind.has_file => {
                _ = origins.insert("--cloud-config".to_owned(), place.clone())
            }
            Some((_, place)) => {
                let message = format!("{FILE_KEY} is ignored, as this provider reads only variables");
                sources.warn(place, message, "remove it");
            }
            None if kind.has_file => {
                let fix = format!("add `{FILE_KEY}: PATH`, for the file that its Go controller reads");
                sources.error(&entry.place, format!("cloud {name:?} has no {FILE_KEY}"), fix);
                is_whole = false;
            }
            None => {}
        }
        let known = (kind.variables)();
        if let Some(listed) = entry.get("variables") {
            for (key, value) in listed.expect_map(sources, "variables")?.entries() {
                let Some(variable) = known.iter().find(|known| known.eq_ignore_ascii_case(key)) else {
                    sources.warn_unknown(&value.place, "variable", key, known.iter().map(String::as_str));
                    continue;
                };
                origins.insert(variable.clone(), value.place.clone());
                match value_of(sources, listed, variable, folder) {
                    Some(value) => _ = variables.insert(variable.clone(), value),
                    None => is_whole = false,
                }
            }
        }
        is_whole.then(|| Self {
            name,
            kind,
            file: given.filter(|_| kind.has_file).map(|(path, _)| PathBuf::from(path)),
            environment: sources.environment.within(folder, variables),
            place: entry.place.clone(),
            origins,
        })
    }

    /// Rewrites a provider's diagnostic about a variable or a flag so that it points to the line of the config file.
    pub fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        let Some(source) = diagnostic.place.whole() else { return diagnostic };
        Diagnostic {
            place: self.origins.get(source).unwrap_or(&self.place).clone(),
            message: format!("{source}: {}", diagnostic.message).replace("--cloud-config", FILE_KEY),
            fix: diagnostic.fix.replace("--cloud-config", FILE_KEY),
        }
    }
}

/// Text, or `{file: PATH}`.
fn value_of(sources: &mut Sources, variables: &Yaml, name: &str, folder: &Path) -> Option<String> {
    let value = variables.get(name)?;
    if value.is_null() || value.as_text().is_some() {
        return Some(
            variables.secret(sources, name).map(|text| text.expose_secret().to_owned()).unwrap_or_default(),
        );
    }
    value.check_keys(sources, &["file"]);
    let Some((path, place)) = value.text(sources, "file") else {
        sources.error(&value.place, format!("{name} has no value"), "write text, or `{file: PATH}`");
        return None;
    };
    sources.read_secret(&folder.join(path), place).map(|text| text.expose_secret().to_owned())
}
