//! What kOps writes in a server's labels.

use kubemoor_core::cloud::Traits;
use kubemoor_core::kops::KopsServer;

const NODE_LABEL_PREFIX: &str = "node-label.kops.k8s.io.";

pub(super) fn decode(traits: &Traits) -> Option<KopsServer> {
    let mut server = KopsServer::new(
        traits.label("kops.k8s.io/cluster"),
        traits.label("kops.k8s.io/instance-group"),
        traits.label("kops.k8s.io/instance-role"),
    )?;
    let node_label = |(key, value): &(String, String)| {
        Some((key.strip_prefix(NODE_LABEL_PREFIX)?.to_owned(), value.clone()))
    };
    server.labels.extend(traits.labels.iter().filter_map(node_label));
    Some(server)
}
