//! The part of an InstanceGroup that shapes its servers.

use kubemoor_core::groups::NodeGroupSpec;
use kubemoor_core::servers::{HetznerServers, OpenStackServers, RootVolume, SecretKey, ServersSpec};
use kubemoor_support::config::Sources;
use kubemoor_support::config::yaml::Yaml;

use super::documents::text_at;

/// The CRD's limit.
const MOST_SERVERS: u32 = 1000;
const NOT_CARRIED: [(&str, &str); 5] = [
    ("additionalUserData", "put it into the user data"),
    ("associatePublicIp", "on Hetzner set servers.hetzner.publicIPv4; Kubemoor makes no floating IPs"),
    ("additionalSecurityGroups", "add them to servers.openstack.securityGroups"),
    ("cloudLabels", "add them to servers.hetzner.labels or servers.openstack.metadata"),
    ("rootVolumeSize", "it counts only on OpenStack, with the annotation openstack.kops.io/osVolumeBoot"),
];

/// Gives a group of workers its servers. The selector stays, so that kOps's own servers keep their labels.
pub(super) fn add(
    sources: &mut Sources,
    group: &Yaml,
    cluster: Option<&Yaml>,
    name: &str,
    spec: &mut NodeGroupSpec,
) -> Option<()> {
    let provider = cluster.and_then(|cluster| cluster.at(&["spec", "cloudProvider"]));
    let is_on = |cloud| {
        provider.is_some_and(|provider| provider.as_text() == Some(cloud) || provider.get(cloud).is_some())
    };
    let [server_type, image] = ["machineType", "image"].map(|key| text_at(group, &["spec", key]));
    let (Some(server_type), Some(image), true) = (server_type, image, is_on("hetzner") || is_on("openstack"))
    else {
        let message = format!(
            "--servers needs the machineType and image of {name}, and a Cluster on Hetzner or OpenStack"
        );
        sources.error(&group.place, message, "import the output of: kops get -o yaml");
        return None;
    };
    let min = number(sources, group.at(&["spec", "minSize"]), None).unwrap_or(2);
    let max = number(sources, group.at(&["spec", "maxSize"]), None).unwrap_or(min).max(min);
    let rolling =
        |key| group.at(&["spec", "rollingUpdate", key]).or(cluster?.at(&["spec", "rollingUpdate", key]));
    let max_surge =
        number(sources, rolling("maxSurge"), Some(&|percent| (min * percent).div_ceil(100))).unwrap_or(0);
    let unavailable =
        number(sources, rolling("maxUnavailable"), Some(&|percent| (min * percent / 100).max(1)));
    let max_unavailable = unavailable.unwrap_or((max_surge == 0).into());
    if max_surge == 0 {
        let message = format!("{name} gets maxSurge 1, as no old server goes until a new one is Ready");
        sources.warn(&group.place, message, "leave room in the quota for one more server");
    }

    let mut servers = ServersSpec {
        min,
        max,
        server_type: server_type.to_owned(),
        image: image.to_owned(),
        zone: zone(sources, group, cluster, name),
        user_data_secret: Some(SecretKey {
            name: format!("{}-user-data", super::object_name(name)),
            key: "data".to_owned(),
        }),
        max_surge: max_surge.max(1),
        max_unavailable,
        ..ServersSpec::default()
    };
    let boots_from_volume = is_on("openstack")
        && text_at(group, &["metadata", "annotations", "openstack.kops.io/osVolumeBoot"]) == Some("true");
    let rest = if is_on("hetzner") {
        let labels = [("kops.k8s.io/instance-group".to_owned(), name.to_owned())].into();
        servers.hetzner = Some(HetznerServers { labels, ..HetznerServers::default() });
        "servers.hetzner.networks, firewalls and sshKeys"
    } else {
        let size = number(sources, group.at(&["spec", "rootVolumeSize"]), None).filter(|_| boots_from_volume);
        servers.openstack = Some(OpenStackServers {
            metadata: [("KopsInstanceGroup".to_owned(), name.to_owned())].into(),
            root_volume: size.map(|size_gib| RootVolume { size_gib, volume_type: None }),
            ..OpenStackServers::default()
        });
        "servers.openstack.networks, securityGroups and keyName"
    };
    for (key, fix) in
        NOT_CARRIED.into_iter().filter(|(key, _)| *key != "rootVolumeSize" || !boots_from_volume)
    {
        if let Some(field) = group.at(&["spec", key]) {
            sources.warn(&field.place, format!("{key} of {name} is not carried over"), fix);
        }
    }
    let secret = servers.user_data_secret.iter().map(|secret| &*secret.name).collect::<String>();
    let message =
        format!("the manifests of {name} hold neither its user data nor the IDs of what kOps made for it");
    sources.warn(&group.place, message, format!("create the Secret {secret}, and fill in {rest}"));
    sources.warn(
        &group.place,
        format!("kOps deletes a server of {name} that also has its mark of the cluster"),
        "give these servers neither kops.k8s.io/cluster nor KubernetesCluster; once they are Ready, set the InstanceGroup's sizes to 0, and keep it",
    );
    if let Some(problem) = servers.problem(&super::object_name(name)) {
        sources.error(&group.place, problem, "rename the InstanceGroup in the input");
    }
    spec.servers = Some(Box::new(servers));
    Some(())
}

/// A count, or with `of_percent` also a percentage.
fn number(
    sources: &mut Sources,
    value: Option<&Yaml>,
    of_percent: Option<&dyn Fn(u32) -> u32>,
) -> Option<u32> {
    let value = value.filter(|value| !value.is_null())?;
    let small = |text: &str| text.trim().parse().ok().filter(|number| *number <= MOST_SERVERS);
    let number = value.as_text().and_then(|text| match text.strip_suffix('%').zip(of_percent) {
        Some((percent, of_percent)) => small(percent).map(|percent| of_percent(percent).min(MOST_SERVERS)),
        None => small(text),
    });
    if number.is_none() {
        sources.error(
            &value.place,
            "this is not a count",
            format!("write a whole number of at most {MOST_SERVERS}"),
        );
    }
    number
}

/// A group names zones, or subnets that the Cluster places in zones.
fn zone(sources: &mut Sources, group: &Yaml, cluster: Option<&Yaml>, name: &str) -> Option<String> {
    let listed = |key| group.at(&["spec", key]).and_then(Yaml::as_list).filter(|list| !list.is_empty());
    let names = listed("zones").or(listed("subnets"))?;
    if names.len() > 1 {
        let message = format!("{name} spans several zones, and a NodeGroup's servers are all in the first");
        sources.warn(&group.place, message, "copy the NodeGroup for each further zone");
    }
    let first = names.first()?.as_text()?;
    let subnets = cluster.and_then(|cluster| {
        cluster.at(&["spec", "subnets"]).or(cluster.at(&["spec", "networking", "subnets"]))
    });
    let subnet = subnets
        .and_then(Yaml::as_list)
        .into_iter()
        .flatten()
        .find(|subnet| text_at(subnet, &["name"]) == Some(first));
    Some(
        subnet
            .filter(|_| listed("zones").is_none())
            .and_then(|subnet| text_at(subnet, &["zone"]))
            .unwrap_or(first)
            .to_owned(),
    )
}
