//! The Secrets and ConfigMaps of a dump.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Wire, WireName, alike};
use crate::snapshot::{Source, SourceContent, Store};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireConfigMap {
    metadata: WireName,
    data: BTreeMap<String, String>,
    #[serde(alias = "stringData")]
    binary_data: BTreeMap<String, String>,
}

impl Wire for WireConfigMap {
    const KIND: &str = "ConfigMap";
    const PLURAL: &str = "configmaps";
    type Model = (String, Source, SourceContent);

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(mut self) -> Self::Model {
        let WireName { namespace, name } = self.metadata;
        self.data.append(&mut self.binary_data);
        (namespace, Source { store: Store::ConfigMap, name }, SourceContent::of(&self.data))
    }
}

alike!(WireSecret, WireConfigMap, "Secret", "secrets", |(namespace, source, content)| (
    namespace,
    Source { store: Store::Secret, ..source },
    content
));
