//! The remedies for what other programs commonly say when they fail.
//!
//! Those programs give their causes only in words. Each row has some words, of which any will do, and a remedy. The
//! first row that fits counts. A message that fits none is still quoted.

pub(super) struct Remedies(&'static [(&'static [&'static str], &'static str)]);

impl Remedies {
    pub fn for_message(&self, message: &str) -> Option<&'static str> {
        let message = message.to_ascii_lowercase();
        self.0
            .iter()
            .find(|(words, _)| words.iter().any(|word| message.contains(word)))
            .map(|(_, remedy)| *remedy)
    }
}

pub(super) const IMAGE: Remedies = Remedies(&[
    (
        &["no match for platform", "no matching manifest"],
        "use an image that is built for the Node's CPU architecture",
    ),
    (
        &["toomanyrequests", "too many requests"],
        "the registry limits this address: log in with imagePullSecrets, or use a mirror",
    ),
    (
        &["no such host", "i/o timeout", "network is unreachable", "connection refused", "deadline exceeded"],
        "give the Node a route and DNS to the registry, or use a mirror that it can reach",
    ),
    (&["not found", "manifest unknown"], "the registry has no such image: correct its name or tag"),
    (
        &["unauthorized", "denied", "forbidden"],
        "correct the image's name; if it is right, give the pod imagePullSecrets for that registry",
    ),
]);

/// For the kubelet and the container runtime, before a program has started.
pub(super) const START: Remedies = Remedies(&[
    (&["runasnonroot"], "set a numeric securityContext.runAsUser other than 0, or remove runAsNonRoot"),
    (
        &["not a shared mount", "not a shared or slave mount"],
        "on the Node, make the root mount shared, as with mount --make-rshared /, and have that done at boot",
    ),
    (
        &["executable file not found", "exec: \""],
        "the image has no such program: correct the container's command, or its image",
    ),
    (
        &["hostpath type check failed", "read-only file system"],
        "correct that hostPath for this distribution; for a CSI driver, set the chart's kubelet directory to this kubelet's",
    ),
    (
        &["couldn't find key", "non-existent secret key", "non-existent config key"],
        "add that key, or remove the pod's reference to it",
    ),
    (&["secret \"", "configmap \""], "create it in the pod's namespace, or correct its name in the pod"),
    (
        &["network plugin", "cni", "setup network", "network is not ready"],
        "repair the network plugin on that Node; a cloud controller that must run before it needs hostNetwork: true",
    ),
    (
        &["low on resource", "node had condition"],
        "free that resource on the Node, or give the pod a request for it and a higher priority",
    ),
]);

/// For what a controller or a driver said as it died.
pub(super) const CRASH: Remedies = Remedies(&[
    (
        &["unknown flag", "flag provided but not defined", "unexpected argument"],
        "remove that flag from its arguments, as this version does not have it; the chart and the image may be of different releases",
    ),
    (&["exec format error"], "use an image that is built for the Node's CPU architecture"),
    (
        &["address already in use"],
        "another program on the Node has that port: choose another, as with --secure-port, or stop that program",
    ),
    (
        &["169.254.169.254", "metadata service"],
        "it needs the metadata service: keep it off machines that have none, and have no route or network plugin capture that address",
    ),
    (
        &["no such host", "server misbehaving", ":53:", "lookup "],
        "it cannot resolve that name: set dnsPolicy: Default, so that it does not depend on the cluster's DNS, and check the Node's resolver",
    ),
    (
        &["x509", "certificate"],
        "give it the CA that signed that server's certificate, or use a name that the certificate has",
    ),
    (&["is forbidden"], "grant its service account the permission that the message names"),
    (
        &["unauthorized", "authentication fail", "401", "invalid token", "token is invalid"],
        "replace the credentials in its Secret, with no quotes or line end around them, and restart it",
    ),
    (
        &["i/o timeout", "connection refused", "no route to host", "deadline exceeded"],
        "open the way to that address; if it is the kubernetes Service's, set KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT to the API server's own",
    ),
    (
        &["no such file"],
        "mount that file: the path in its flags must be the Secret's mount path and one of its keys",
    ),
    (
        &["permission denied"],
        "let its user read that path, with the volume's defaultMode or the pod's fsGroup",
    ),
]);

/// For a workload whose pods the API server refuses.
pub(super) const REFUSED_POD: Remedies = Remedies(&[
    (
        &["podsecurity"],
        "label its namespace with pod-security.kubernetes.io/enforce=privileged, or install it in kube-system",
    ),
    (&["serviceaccount"], "create that service account, or install the chart again"),
    (&["priorityclass"], "create that PriorityClass, or remove priorityClassName"),
    (&["quota"], "raise the namespace's ResourceQuota, or lower the pod's requests"),
    (&["webhook"], "exempt its namespace from that webhook, whose own pods may be waiting for this one"),
]);

/// For a CSI driver, its sidecars, and the kubelet's work on a volume.
pub(super) const VOLUME: Remedies = Remedies(&[
    (
        &["multi-attach"],
        "stop the pod that has the volume on the other Node; a Deployment with such a volume needs the strategy Recreate",
    ),
    (&["registered csi drivers", "does not contain driver"], "run the driver's node plugin on that Node"),
    (
        &["availability zone", "availability_zone"],
        "Cinder has no such zone: set the class's availability to one that it has, and ignore-volume-az if Nova's differ; \
         a csi-provisioner before version 5 passes the Node's zone only with --feature-gates=Topology=true",
    ),
    (
        &["topology", "same location"],
        "make the Nodes' topology labels and the class's allowedTopologies name zones that the storage has, and restart the node plugin; a volume serves only its own zone",
    ),
    (
        &["rate limit", "rate_limit"],
        "stop what uses up the project's calls, or wait for its budget to refill",
    ),
    (
        &["quota", "limit exceeded", "limitexceeded", "limit_exceeded", "exceedsavailable"],
        "raise that quota in the cloud, or delete volumes that are not needed",
    ),
    (
        &["max volume count", "maximum number", "no free lun", "too many"],
        "the Node has all the volumes that it can take: add a Node, or move pods off it",
    ),
    (
        &["unauthorized", "authentication fail", "status 401"],
        "replace the credentials in the driver's Secret, and restart its controller",
    ),
    (
        &["permission check failed", "permissiondenied", "not authorized", "policy doesn't allow"],
        "grant the driver's credentials all that its version needs, as a new one may need more: the Go driver for Proxmox \
         needs Sys.Audit from 0.16 on",
    ),
    (&["x509"], "give the driver the CA that signed the cloud's certificate"),
    (
        &["no such host", "i/o timeout", "connection refused"],
        "give the driver's controller a route and DNS to that address",
    ),
    (
        &["access mode", "capability", "capabilities"],
        "make the claim anew with ReadWriteOnce, as a disk serves one Node at a time",
    ),
    (&["secret"], "create that Secret with the key that the message names, or correct its name in the class"),
    (&["locked"], "wait for the instance's backup or migration to end, or clear a stale lock in the cloud"),
    (
        &["fsck", "bad superblock", "wrong fs type"],
        "copy the disk, and then repair its filesystem; check too that the volume's fsType and mount options fit it",
    ),
    (
        &["find device", "device path", "device not found", "/dev/disk/by-id"],
        "the hot-plug has not reached the guest: turn on hot-plug for disks; if it is on, drain the Node, and stop and start its instance",
    ),
    (
        &["not found", "notfound", "does not exist"],
        "restore what the message names; or have the driver use the project and region that hold it",
    ),
]);

pub(super) fn for_driver(message: &str) -> &'static str {
    VOLUME.for_message(message).unwrap_or("remove the cause that the driver names; it tries again by itself")
}

pub(super) const SCHEDULER: Remedies = Remedies(&[
    (
        &["max volume count"],
        "each Node that fits has all the volumes that its CSI driver allows: add a Node, or move pods off one",
    ),
    (
        &["enough free storage"],
        "no zone that fits has room for its claims: free some storage, ask for less, or use another class",
    ),
    (&["persistentvolumeclaim \""], "create that claim, or correct its name in the pod"),
    (
        &["volume node affinity", "persistentvolume's node affinity"],
        "make room on a Node where its volumes are, or move them",
    ),
    (
        &["unbound immediate", "persistent volumes to bind"],
        "give its claims a volume; kubemoor explain pvc/NAME tells what each waits for",
    ),
]);

/// For a Go controller's Events on a Node.
pub(super) const ROUTE: Remedies = Remedies(&[
    (
        &["not found", "cloud server"],
        "a route can lead only to a cloud server in the network: for this machine, let the CNI tunnel, and give --configure-cloud-routes=false",
    ),
    (
        &["overlap", "invalid destination"],
        "choose a --cluster-cidr inside the network's range and outside its subnets, and remove any route that covers it",
    ),
    (&["limit", "exhausted"], "the route table is full: remove stale routes, or let the CNI tunnel"),
    (
        &["not attached", "no node address"],
        "attach the server to the controller's network, and give its kubelet that address as --node-ip",
    ),
]);

/// For a Go controller's Events on a Service.
pub(super) const BALANCER: Remedies = Remedies(&[
    (
        &["location", "network-zone"],
        "annotate the Service with load-balancer.hetzner.cloud/location, or set HCLOUD_LOAD_BALANCERS_LOCATION",
    ),
    (
        &["providerid", "provider id"],
        "give the Node that it names a provider ID of this cloud, or label it node.kubernetes.io/exclude-from-external-load-balancers",
    ),
    (
        &["no available nodes"],
        "add a Ready Node without the label node.kubernetes.io/exclude-from-external-load-balancers, or take the label off one",
    ),
    (
        &["targets ("],
        "choose a larger load-balancer.hetzner.cloud/type, or fewer Nodes with load-balancer.hetzner.cloud/node-selector",
    ),
    (&["round_robin"], "set lb-method = SOURCE_IP_PORT in cloud.conf, as the provider ovn has no other"),
    (
        &["rate limit", "rate_limit"],
        "stop what uses up the project's calls, or wait for its budget to refill",
    ),
    (
        &["quota", "limit exceeded", "limit_exceeded"],
        "raise that quota in the cloud, or delete what is not needed",
    ),
    (
        &["unauthorized", "authentication fail"],
        "replace the credentials in the controller's Secret, and restart it",
    ),
    (
        &["floating"],
        "set floating-network-id to an external network that the Nodes' router is on, or make the Service internal",
    ),
    (&["subnet"], "set subnet-id in cloud.conf to the Nodes' subnet"),
    (
        &["provisioning status", "provisioning_status", "immutable"],
        "ask the cloud's operators why the load balancer is not ACTIVE, and to fail it over",
    ),
]);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_row_is_hidden_behind_an_earlier_one() {
        for table in [IMAGE, START, CRASH, REFUSED_POD, VOLUME, SCHEDULER, ROUTE, BALANCER] {
            for (words, remedy) in table.0 {
                assert!(
                    words.iter().all(|word| table.for_message(&word.to_uppercase()) == Some(remedy)),
                    "{words:?}"
                );
            }
        }
    }
}
