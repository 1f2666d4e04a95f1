//! What kOps writes in a server's metadata. Nova allows no `/` in a key, so kOps writes `_` for it.

use kubemoor_core::cloud::Traits;
use kubemoor_core::kops::KopsServer;
use kubemoor_core::{Code, Finding, abridged, label};

const NODE_LABEL_PREFIX: &str = "k8s.io_cluster-autoscaler_node-template_label_";
/// With those of two letters, the endings that mark a dotted word as a domain.
const DOMAIN_ENDINGS: [&str; 16] = [
    "com", "org", "net", "edu", "gov", "dev", "app", "biz", "xyz", "cloud", "tech", "network", "systems",
    "local", "internal", "example",
];

pub(crate) fn decode(traits: &Traits) -> Option<KopsServer> {
    let mut server = KopsServer::new(
        traits.label("KubernetesCluster").or(traits.label("k8s")),
        traits.label("KopsInstanceGroup").or(traits.label("kops.k8s.io_instancegroup")),
        traits.label("KopsRole"),
    )?;
    let mut ambiguous = Vec::new();
    for (key, value) in &traits.labels {
        match key.strip_prefix(NODE_LABEL_PREFIX).map(node_label_key) {
            Some(Ok(key)) => server.labels.push((key, value.clone())),
            Some(Err([prefixed, plain])) => ambiguous.push(format!("{prefixed} or {plain}")),
            None => {}
        }
    }
    if !ambiguous.is_empty() {
        let finding = Finding::new(
            Code::LabelAmbiguous,
            "kOps writes '/' as '_' in metadata, so some labels have two readings and are left out",
            "import the group: kops get -o yaml | kubemoor import kops - | kubectl apply -f -",
        );
        server.findings.push(finding.with("either", abridged(ambiguous)));
    }
    Some(server)
}

/// A prefix has no `_` and a key one `/` at most, so only the first `_` is in doubt. Fails with both
/// readings unless what precedes it is plainly a domain, or only one is valid.
fn node_label_key(encoded: &str) -> Result<String, [String; 2]> {
    let Some((prefix, name)) = encoded.split_once('_') else { return Ok(encoded.to_owned()) };
    let prefixed = format!("{prefix}/{name}");
    let is_ending = |ending: &str| {
        DOMAIN_ENDINGS.contains(&ending)
            || (ending.len() == 2 && ending.bytes().all(|c| c.is_ascii_lowercase()))
    };
    let is_domain = prefix.rsplit_once('.').is_some_and(|(_, ending)| is_ending(ending));
    match (label::is_valid_key(&prefixed), label::is_valid_key(encoded)) {
        (true, true) if !is_domain => Err([prefixed, encoded.to_owned()]),
        (true, _) => Ok(prefixed),
        (false, _) => Ok(encoded.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_underscore_after_a_domain_is_a_slash() {
        for (encoded, key) in [
            ("team", Some("team")),
            ("node-role.kubernetes.io_node", Some("node-role.kubernetes.io/node")),
            ("example.com_my_label", Some("example.com/my_label")),
            ("a__b", Some("a__b")),
            ("my_label", None),
            ("app.version_tag", None),
            ("rack.42_row", None),
        ] {
            assert_eq!(node_label_key(encoded).ok().as_deref(), key, "{encoded}");
        }
    }
}
