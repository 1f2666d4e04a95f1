use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The annotations that are read on kinds other than Nodes and Services.
pub(crate) const READ_ANNOTATIONS: &str =
    "kubemoor.dev/findings volume.kubernetes.io/selected-node storageclass.kubernetes.io/is-default-class";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireMeta {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub annotations: WireAnnotations,
}

#[derive(Default, Deserialize)]
pub(super) struct WireAnnotations {
    #[serde(rename = "kubemoor.dev/findings")]
    pub findings: Option<String>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<String>,
    #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
    pub is_default_class: Option<String>,
}

impl WireMeta {
    pub fn identity(&self) -> (String, &str) {
        (format!("{}/{}", self.namespace, self.name), "")
    }
}
