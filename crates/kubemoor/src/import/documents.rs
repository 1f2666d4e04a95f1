//! Finds the Clusters and InstanceGroups in the input.

use std::path::{Path, PathBuf};

use kubemoor_support::config::yaml::Yaml;
use kubemoor_support::config::{Place, Sources, closest};

#[derive(Default)]
pub(super) struct Documents {
    pub clusters: Vec<Yaml>,
    pub groups: Vec<Yaml>,
}

pub(super) fn text_at<'a>(document: &'a Yaml, path: &[&str]) -> Option<&'a str> {
    document.at(path)?.as_text().map(str::trim).filter(|text| !text.is_empty())
}

pub(super) fn name(document: &Yaml) -> Option<&str> {
    text_at(document, &["metadata", "name"])
}

impl Documents {
    pub fn read(sources: &mut Sources, files: &[PathBuf]) -> Self {
        let mut documents = Self::default();
        for path in files {
            let is_input = path == Path::new("-");
            let file = if is_input { Place::named("standard input") } else { Place::file(path) };
            let text =
                if is_input { sources.read_input(&file) } else { sources.read(path, &Place::named("FILE")) };
            for document in text.and_then(|text| Yaml::parse_all(sources, &text, &file)).unwrap_or_default() {
                // `kops get -o json` prints an array.
                let items = document.as_list().or_else(|| document.get("items")?.as_list());
                for item in items.unwrap_or(std::slice::from_ref(&document)) {
                    documents.add(sources, item);
                }
            }
        }
        documents
    }

    fn add(&mut self, sources: &mut Sources, document: &Yaml) {
        let is_of_kops = text_at(document, &["apiVersion"]).is_none_or(|version| version.starts_with("kops"));
        match text_at(document, &["kind"]).map(str::to_ascii_lowercase).as_deref() {
            Some("cluster") if is_of_kops => self.clusters.push(document.clone()),
            Some("instancegroup") if is_of_kops => self.groups.push(document.clone()),
            Some(kind)
                if let Some(meant) = closest(kind, ["Cluster", "InstanceGroup"]).filter(|_| is_of_kops) =>
            {
                sources.error(
                    &document.place,
                    "this document's kind is unknown",
                    format!("did you mean {meant}?"),
                );
            }
            // kOps also prints SSH keys and add-ons.
            Some(_) => {}
            None => sources.error(
                &document.place,
                "this document has no kind",
                "give it the output of: kops get -o yaml",
            ),
        }
    }
}
