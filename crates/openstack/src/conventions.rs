use ipnet::IpNet;
use kubemoor_core::Uuid;
use kubemoor_core::cloud::{Instance, InstanceRef, NodeConventions, Reason};
use kubemoor_core::cluster::Node;
use kubemoor_core::{Fix, shell_word};

const SCHEME: &str = "openstack://";

#[derive(Debug)]
pub(crate) struct OpenStackConventions {
    pub region: Option<String>,
    pub writes_region: bool,
    pub sort_order: Vec<IpNet>,
}

pub(crate) fn evacuation(server: &str) -> Fix {
    let lead =
        "its volumes cannot be detached until the host is back, or an administrator has fenced it and run: ";
    Fix::command(lead, format!("openstack server evacuate {}", shell_word(server)))
}

impl NodeConventions for OpenStackConventions {
    /// `openstack://<region>/<UUID>`, where the region may be empty and the scheme missing.
    fn read_provider_id(&self, provider_id: &str, _: &Node) -> Option<InstanceRef> {
        let rest = provider_id.strip_prefix(SCHEME);
        let (region, id) = rest.unwrap_or(provider_id).split_once('/').or(rest.map(|id| ("", id)))?;
        match Uuid::parse(id).filter(|_| !region.contains(':')) {
            Some(uuid) if region.is_empty() || self.region.as_deref() == Some(region) => {
                Some(InstanceRef::Id(uuid.to_string()))
            }
            Some(_) => Some(InstanceRef::Unserved(Reason::because(
                format!("region {region:?} is not configured"),
                "add it to `regions` in the [Global] section of cloud.conf",
            ))),
            None => rest.map(|_| {
                let fix = "correct the kubelet's --provider-id, delete the Node and restart the kubelet";
                InstanceRef::Unserved(Reason::because("it is not openstack:///<server UUID>", fix))
            }),
        }
    }

    fn provider_ids(&self, instance: &Instance) -> Vec<String> {
        let mut regions: Vec<_> = [""].into_iter().chain(self.region.as_deref()).collect();
        if self.writes_region {
            regions.reverse();
        }
        let forms = |scheme| regions.iter().map(move |region| format!("{scheme}{region}/{}", instance.id));
        forms(SCHEME).chain(forms("")).chain([format!("{SCHEME}{}", instance.id)]).collect()
    }

    fn sort_order(&self) -> &[IpNet] {
        &self.sort_order
    }

    fn hidden_outage_advice(&self, instance: &Instance) -> Option<Fix> {
        Some(
            Fix::from("Nova calls a server active even if its host is down, and then ")
                .then(evacuation(&instance.id)),
        )
    }

    fn address_advice(&self) -> &'static str {
        "check the server's ports, and internal-network-name and ipv6-support-disabled in cloud.conf"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "ccf428b3-12c1-46c6-b3e4-9d4884c04b33";

    #[test]
    fn every_form_that_is_written_is_read_and_other_clouds_are_left_alone() {
        let conventions =
            OpenStackConventions { region: Some("One".into()), writes_region: true, sort_order: Vec::new() };
        let read = |id: &str| conventions.read_provider_id(id, &Node::default());
        let forms = conventions.provider_ids(&Instance { id: ID.into(), ..Instance::default() });
        assert_eq!((forms.len(), &forms[0]), (5, &format!("openstack://One/{ID}")));
        for form in forms {
            assert_eq!(
                read(&form.replace(ID, &ID.to_uppercase())),
                Some(InstanceRef::Id(ID.into())),
                "{form}"
            );
        }
        for unserved in [format!("openstack://Two/{ID}"), "openstack:///detail".into()] {
            assert!(matches!(read(&unserved), Some(InstanceRef::Unserved(_))), "{unserved}");
        }
        for foreign in [format!("proxmox://{ID}"), format!("aws:///{ID}"), "k3s://a".into(), ID.into()] {
            assert_eq!(read(&foreign), None, "{foreign}");
        }
    }
}
