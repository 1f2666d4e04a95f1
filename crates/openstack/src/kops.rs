//! What kOps writes in a server's metadata. Nova allows no `/` in a key, so kOps writes `_` for it.

use kubemoor_core::cloud::Traits;
use kubemoor_core::kops::KopsServer;
use kubemoor_core::label;

const NODE_LABEL_PREFIX: &str = "k8s.io_cluster-autoscaler_node-template_label_";
/// A key's prefix counts as a domain only if it is, or ends in, one of these. Most other top-level domains are also
/// ordinary words, as in `app.id_tag` or `disk.io_class`.
const DOMAINS: [&str; 4] = ["com", "kubernetes.io", "k8s.io", "x-k8s.io"];

pub(crate) fn decode(traits: &Traits) -> Option<KopsServer> {
    let mut server = KopsServer::new(
        traits.label("KubernetesCluster").or(traits.label("k8s")),
        traits.label("KopsInstanceGroup").or(traits.label("kops.k8s.io_instancegroup")),
        traits.label("KopsRole"),
    )?;
    for (key, value) in &traits.labels {
        match key.strip_prefix(NODE_LABEL_PREFIX).map(node_label_key) {
            Some(Ok(key)) => server.labels.push((key, value.clone())),
            Some(Err(readings)) => server.ambiguous.push((readings, value.clone())),
            None => {}
        }
    }
    Some(server)
}

/// Recovers a label key in which kOps wrote `_` for `/`. A prefix has no `_` and a key at most one `/`, so only the
/// first `_` is ambiguous. Fails with both readings, unless the text before it is clearly a domain or only one is
/// valid.
fn node_label_key(encoded: &str) -> Result<String, [String; 2]> {
    let Some((prefix, name)) = encoded.split_once('_') else { return Ok(encoded.to_owned()) };
    let prefixed = format!("{prefix}/{name}");
    let is_under = |domain: &&str| {
        prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let is_domain = prefix.contains('.') && DOMAINS.iter().any(is_under);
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
            ("app.id_tag", None),
            ("disk.io_class", None),
            ("app.network_zone", None),
            ("kops.k8s.io_instancegroup", Some("kops.k8s.io/instancegroup")),
        ] {
            assert_eq!(node_label_key(encoded).ok().as_deref(), key, "{encoded}");
        }
    }
}
