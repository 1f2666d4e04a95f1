use serde::Deserialize;

/// The metadata of a kind that is listed once and never watched.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireName {
    pub namespace: String,
    pub name: String,
}

impl WireName {
    pub fn identity(&self) -> (String, &str) {
        (format!("{}/{}", self.namespace, self.name), "")
    }
}
