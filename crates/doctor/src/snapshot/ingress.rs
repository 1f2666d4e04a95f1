//! The ingress controllers whose PROXY setting can be read.

use std::collections::BTreeMap;

use super::Container;

#[derive(Clone, Debug)]
pub enum IngressController {
    /// The namespace, if its flag spells one out, and the name of its ConfigMap.
    Nginx { namespace: Option<String>, config_map: String },
    /// By name, in lower case.
    Traefik(BTreeMap<String, EntryPoint>),
}

#[derive(Clone, Debug, Default)]
pub struct EntryPoint {
    pub port: String,
    pub expects_proxy: bool,
}

impl IngressController {
    pub fn is_image(image: &str) -> bool {
        ["ingress-nginx", "nginx-ingress-controller", "traefik"].iter().any(|name| image.contains(name))
    }

    /// Whether [`Self::of`] reads this word of a command line.
    pub fn is_setting(word: &str) -> bool {
        word.starts_with("--configmap=") || entry_point_setting(word).is_some()
    }

    /// `None` if its flags do not tell, as when Traefik has a config file.
    pub fn of(container: &Container) -> Option<Self> {
        if !container.image.contains("traefik") {
            let (namespace, name) = container.flag("configmap")?.split_once('/')?;
            let namespace = (!namespace.contains("$(")).then(|| namespace.to_owned());
            return Some(Self::Nginx { namespace, config_map: name.to_owned() });
        }
        let mut entry_points = BTreeMap::<_, EntryPoint>::new();
        for (name, setting, value) in container.words.iter().filter_map(|word| entry_point_setting(word)) {
            let entry_point = entry_points.entry(name).or_default();
            if setting == "address" {
                let port = value.rsplit(':').next().and_then(|port| port.split('/').next());
                entry_point.port = port.unwrap_or_default().to_owned();
            } else {
                entry_point.expects_proxy |= value != "false";
            }
        }
        (!entry_points.is_empty()).then_some(Self::Traefik(entry_points))
    }
}

/// The entry point, the setting and the value of a flag for an address or for the PROXY protocol.
fn entry_point_setting(word: &str) -> Option<(String, String, String)> {
    let word = word.to_ascii_lowercase();
    let (name, rest) = word.strip_prefix("--entrypoints.")?.split_once('.')?;
    let (setting, value) = rest.split_once('=').unwrap_or((rest, "true"));
    (setting == "address" || setting.starts_with("proxyprotocol"))
        .then(|| (name.to_owned(), setting.to_owned(), value.to_owned()))
}
