//! The names, tags and descriptions that record who owns an object. They are a stored format, and all but the
//! cluster's mark are the same as the Go controller's.

use kubemoor_core::cluster::Service;
use kubemoor_core::services::{ClusterIdentity, ClusterMark};

/// The Go controller counts the tags with this prefix to tell how many Services share a balancer.
const SERVICE_PREFIX: &str = "kube_service_";
const CLUSTER_PREFIX: &str = "kubemoor.dev/cluster=";
const FLOATING_PREFIX: &str = "Floating IP for Kubernetes external service ";
const MAX_BYTES: usize = 255;

/// One Service's marks.
pub(super) struct ServiceMarks {
    /// The balancer's name, which is also the Service's tag.
    pub name: String,
    /// The cluster's tag.
    pub cluster: String,
    /// The name that the oldest Go controllers gave.
    pub legacy_name: String,
    pub security_group: String,
    /// What `name` ends in, whatever the cluster is called.
    suffix: String,
    key: String,
    identity: ClusterIdentity,
}

fn cut(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

pub(super) fn is_service_name(name: &str) -> bool {
    name.starts_with(SERVICE_PREFIX)
}

pub(super) fn is_cluster_tag(tag: &str) -> bool {
    tag.starts_with(CLUSTER_PREFIX)
}

pub(super) fn is_reserved(tag: &str) -> bool {
    is_service_name(tag) || is_cluster_tag(tag)
}

/// The cluster identity among an object's tags.
pub(super) fn cluster_in(tags: &[String]) -> Option<&str> {
    tags.iter().find_map(|tag| tag.strip_prefix(CLUSTER_PREFIX))
}

/// The Service and the cluster identity in a floating IP's description. An earlier release put the identity last.
fn read_description(description: &str) -> Option<(&str, Option<&str>)> {
    let text = description.strip_prefix(FLOATING_PREFIX)?;
    let id = text.split_once(CLUSTER_PREFIX).and_then(|(_, rest)| Some(rest.split_once(')')?.0));
    Some((text.split(' ').next()?, id))
}

/// The `namespace/name` in a balancer's name or a tag. Neither part can have an underscore.
pub(super) fn service_in(name: &str) -> Option<String> {
    let (rest, service) = name.strip_prefix(SERVICE_PREFIX)?.rsplit_once('_')?;
    Some(format!("{}/{service}", rest.rsplit_once('_')?.1))
}

impl ServiceMarks {
    pub fn new(service: &Service, identity: &ClusterIdentity) -> Self {
        let Service { namespace, name, uid, .. } = service;
        let suffix = format!("_{namespace}_{name}");
        Self {
            name: cut(format!("{SERVICE_PREFIX}{}{suffix}", identity.name), MAX_BYTES),
            cluster: cut(format!("{CLUSTER_PREFIX}{}", identity.mark_for(service)), MAX_BYTES),
            legacy_name: service.default_balancer_name(),
            security_group: cut(format!("lb-sg-{uid}-{namespace}-{name}"), MAX_BYTES),
            suffix,
            key: service.key(),
            identity: identity.clone(),
        }
    }

    /// Whether a name or tag is this Service's, also under an earlier `--cluster-name`.
    pub fn is_own(&self, name: &str) -> bool {
        name == self.name || (is_service_name(name) && name.ends_with(&self.suffix))
    }

    /// `role` is `listener`, `pool` or `monitor`; `index` is the port's.
    pub fn child_name(&self, role: &str, index: usize) -> String {
        cut(format!("{role}_{index}_{}", self.name), MAX_BYTES)
    }

    pub fn mark_in<'a>(&self, tags: &'a [String]) -> ClusterMark<'a> {
        self.identity.read_marks(tags.iter().filter_map(|tag| tag.strip_prefix(CLUSTER_PREFIX)))
    }

    pub fn balancer_description(&self) -> String {
        cut(
            format!("Kubernetes external service {} from cluster {}", self.key, self.identity.name),
            MAX_BYTES,
        )
    }

    pub fn group_description(&self) -> String {
        cut(
            format!("Security Group for {} Service LoadBalancer in cluster {}", self.key, self.identity.name),
            MAX_BYTES,
        )
    }

    /// The mark is in the description, because a tag would take a second call that might never be made.
    pub fn floating_description(&self) -> String {
        self.describe_floating(&self.key, &self.cluster)
    }

    /// Magnum and Cluster API find a cluster's floating IPs for cleanup by how the description ends, so it ends as
    /// the Go controller's does. If that leaves no room for the cluster's mark, the mark is left out.
    fn describe_floating(&self, key: &str, mark: &str) -> String {
        let ending = format!("from cluster {}", self.identity.name);
        let marked = format!("{FLOATING_PREFIX}{key} ({mark}) {ending}");
        let unmarked = format!("{FLOATING_PREFIX}{key} {ending}");
        if marked.len() > MAX_BYTES && unmarked.len() <= MAX_BYTES {
            unmarked
        } else {
            cut(marked, MAX_BYTES)
        }
    }

    /// The correct description for one of this cluster's floating IPs. `None` if it has that already, or is not ours.
    pub fn redescribed(&self, description: &str) -> Option<String> {
        let (key, id) = read_description(description)?;
        let id = id.filter(|id| self.identity.is_ours(id))?;
        Some(self.describe_floating(key, &format!("{CLUSTER_PREFIX}{id}")))
            .filter(|wanted| wanted != description)
    }

    /// The description of a floating IP that is kept. Neither Kubemoor nor the Go controller deletes one that has it.
    pub fn kept_description(&self) -> String {
        cut(format!("Kept from Kubernetes Service {} in cluster {}", self.key, self.identity.name), MAX_BYTES)
    }

    /// The Service and the cluster for which a floating IP was made.
    pub fn floating_origin<'a>(&self, description: &'a str) -> Option<(&'a str, ClusterMark<'a>)> {
        let (key, id) = read_description(description)?;
        Some((key, self.identity.read_marks(id)))
    }
}

/// Adds those of `more` that are missing.
pub(super) fn with_tags<'t>(
    mut tags: Vec<String>,
    more: impl IntoIterator<Item = &'t String>,
) -> Vec<String> {
    for tag in more {
        if !tags.contains(tag) {
            tags.push(tag.clone());
        }
    }
    tags
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(cluster_name: &str, id: &str) -> ServiceMarks {
        let service = Service { namespace: "shop".into(), name: "web".into(), ..Service::default() };
        ServiceMarks::new(
            &service,
            &ClusterIdentity { name: cluster_name.into(), id: id.into(), ..ClusterIdentity::default() },
        )
    }

    #[test]
    fn a_name_tells_its_service_whatever_the_cluster_is_called() {
        let name = marks("a_b", "1").name;
        assert_eq!((&*name, service_in(&name).as_deref()), ("kube_service_a_b_shop_web", Some("shop/web")));
        assert!(marks("renamed", "1").is_own(&name) && !marks("a", "1").is_own("kube_service_a_my-shop_web"));
    }

    #[test]
    fn a_description_ends_with_the_cluster_s_name_and_the_first_form_is_rewritten() {
        let ours = marks("prod", "1");
        let first =
            "Floating IP for Kubernetes external service shop/web from cluster prod (kubemoor.dev/cluster=1)";
        let present =
            "Floating IP for Kubernetes external service shop/web (kubemoor.dev/cluster=1) from cluster prod";
        assert_eq!(ours.floating_description(), present);
        for description in [first, present] {
            assert_eq!(ours.floating_origin(description), Some(("shop/web", ClusterMark::Ours)));
        }
        assert_eq!((ours.redescribed(first).as_deref(), ours.redescribed(present)), (Some(present), None));
        assert_eq!(marks("prod", "2").redescribed(first), None);

        let long = "n".repeat(170);
        assert!(marks(&long, "1").floating_description().ends_with(&format!("shop/web from cluster {long}")));
    }

    #[test]
    fn a_floating_ip_keeps_its_mark_when_its_description_is_cut() {
        let ours = marks(&"é".repeat(200), "1");
        let description = ours.floating_description();
        assert!(description.len() <= MAX_BYTES && ours.name.len() <= MAX_BYTES);
        assert_eq!(ours.floating_origin(&description), Some(("shop/web", ClusterMark::Ours)));
        assert_eq!(
            marks("a", "2").floating_origin(&description),
            Some(("shop/web", ClusterMark::Foreign("1")))
        );
        assert_eq!(ours.floating_origin(&ours.kept_description()), None);
    }
}
