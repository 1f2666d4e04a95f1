# proxmox, hcloud, openstack, or several.
cloud: ""

# The cloud's configuration, which goes into a Secret. Give this or existingConfigSecret.
#   proxmox    config.yaml, as a map or as text (--set-file config=config.yaml)
#   openstack  cloud.conf, as text
#   hcloud     a map with token, and optionally network, robot-user and robot-password
#   several    Kubemoor's own config file, as a map or as text
config:
# Further files for that Secret, by name, such as a CA certificate. They lie beside the configuration: in
# /etc/proxmox, /etc/config (openstack), /etc/hcloud or /etc/kubemoor (several).
configFiles: {}

# A Secret of your own in the release's namespace, such as the one that a Go controller uses.
existingConfigSecret: ""
# Its key. The default is config.yaml, cloud.conf (openstack), token (hcloud) or kubemoor.yaml (several).
existingConfigSecretKey: ""

image:
  # Where you pushed the image that `cargo xtask image` builds.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The first replaces `kubemoor` in the names of the objects, and the second the whole name, which includes the release's.
nameOverride: ""
fullnameOverride: ""
# For every object and pod.
commonLabels: {}
serviceAccount:
  # Without it, make an account for each pod yourself. The CSI driver's are named as their workloads.
  create: true
  # The controller's. The default is the release's full name.
  name: ""
  annotations: {}
rbac:
  # The roles and their bindings.
  create: true
# Further manifests, as maps or as text. They are templates.
extraObjects: []

# The API server's URL, for a cluster whose `kubernetes` Service does not work before its Nodes are
# initialised, as when the CNI replaces kube-proxy. Give an IP address, or a name that the Nodes resolve.
apiServer: ""

# Part of the names of OpenStack's load balancers, and of the metadata of its volumes.
clusterName: ""
# The ranges that hold the pod CIDRs. Routes need it.
clusterCIDR: ""
# With taint, the pods and volumes of a Node move on once its instance is proved off. With power-off, the instance of a
# Node that stays silent is also switched off. With off, they stay, and the controller may not list pods.
failover: taint
# Approve a kubelet's serving certificate if the cloud confirms every name and address in it.
approveKubeletCertificates: false
servers:
  # Make and destroy the servers of NodeGroups that have spec.servers.
  enabled: false
  # The Secrets in kube-system that groups may use as user data. The controller can read no other.
  userDataSecrets: []
  # Let the controller create Secrets in kube-system, for groups that have servers.bootstrapToken.
  bootstrapTokens: false
  autoscaler:
    # Serve cluster-autoscaler, behind a Service whose name ends in -autoscaler.
    enabled: false
    # It is open on the Node, and admits only clients with a certificate.
    port: 8086
    # A Secret in the release's namespace with tls.crt, tls.key and the clients' ca.crt.
    tlsSecret: ""
# More flags of `kubemoor run`.
extraArgs: []
# Variables by name, such as ROBOT_ENABLED: true. A value may also be {valueFrom: …}.
env: {}

# auto is two, or one if Helm can see that only one Node would take the pod.
replicas: auto
podDisruptionBudget:
  # auto makes one only if Helm can see that two replicas or more have room. Otherwise it could block a drain.
  enabled: auto

leaderElection:
  # In kube-system. The default is the Lease of the cloud's Go controller, so that the two never act at once.
  lease: ""

# On the Node's network, for probes and metrics. It is not 10258, which another controller may hold.
port: 10268

priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 10m, memory: 32Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

nodeSelector:
  kubernetes.io/os: linux
# The default prefers the control plane, and different zones. The replicas share a port, and so never a Node.
affinity: {}
topologySpreadConstraints: []
tolerations:
  # A new cluster has only Nodes with these, until this controller and then the CNI have run.
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  # Only this controller takes its own out-of-service taint off a Node that is back, which may be the last one left.
  - {key: node.kubernetes.io/out-of-service, operator: Exists}
  # What the distributions put on their control planes.
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
# Added to those above, for this pod and the CSI controller's.
extraTolerations: []

# These five apply to the CSI controller too.
podLabels: {}
podAnnotations: {}
hostAliases: []
extraVolumes: []
extraVolumeMounts: []

crds:
  # The NodeGroup CustomResourceDefinition. It is upgraded with the release, and outlives it.
  install: true

metrics:
  # Serve /metrics on every address of the Node, to callers that the API server allows. Otherwise the port is
  # on loopback only. The CSI controller then serves its own, on its pod's port 8080. A ServiceMonitor implies it.
  enabled: false
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
    # The default is the release's.
    namespace: ""

# The cloud's CSI driver.
csi:
  enabled: false
  # A Secret for the driver alone, so that its stronger credentials stay out of the controller's pods.
  existingConfigSecret: ""
  # The Secret's key with the driver's configuration or token, if it is not the controller's.
  configKey: ""
  # With `cloud: several`, that key for each driver to install, such as {proxmox: home.yaml, hcloud: token}. A class
  # then names its driver with `cloud`.
  configKeys: {}

  # None is made unless you list it, as only you know your storages.
  #   - name: proxmox
  #     storage: local-lvm        # on Proxmox only: the storage's ID
  #     default: true
  #     fstype: xfs               # or ext4, btrfs
  #     parameters: {ssd: true}
  # Also: reclaimPolicy, volumeBindingMode, mountOptions, allowedTopologies, labels, annotations.
  storageClasses: []
  #   - {name: slow, parameters: {diskIOPS: 500}}
  volumeAttributesClasses: []
  #   - {name: proxmox, deletionPolicy: Delete, parameters: {}}
  volumeSnapshotClasses: []

  # Publish each zone's free space, so that the scheduler avoids full ones. Hetzner does not tell its own.
  capacity: true
  # Needs the snapshot CRDs and their controller, which this chart does not install.
  snapshots: false
  # How long a sidecar waits for one call.
  timeout: 3m

  controller:
    extraArgs: []
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    nodeSelector:
      kubernetes.io/os: linux
    affinity: {}
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      - {key: node-role.kubernetes.io/master, operator: Exists}
      - {key: node-role.kubernetes.io/etcd, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
      # No volume moves without this pod, so it leaves a dead Node well before the usual five minutes.
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15}

  node:
    image:
      # The defaults are image.repository with -csi-node added, and image.tag.
      repository: ""
      tag: ""
      digest: ""
    # k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
    kubeletDir: /var/lib/kubelet
    # Such as --max-volumes, or --format-recycled-disks on thick LVM. See docs/reference/csi-node.md.
    extraArgs: []
    priorityClassName: system-node-critical
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    nodeSelector:
      kubernetes.io/os: linux
    affinity: {}
    # Wherever a pod may run, its volumes must be mounted, and unmounted while the Node is drained.
    tolerations:
      - {operator: Exists}

  sidecars:
    attacher: registry.k8s.io/sig-storage/csi-attacher:v4.10.0
    provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.0.0
    resizer: registry.k8s.io/sig-storage/csi-resizer:v2.0.0
    snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.3.0
    livenessProbe: registry.k8s.io/sig-storage/livenessprobe:v2.16.0
    resources:
      requests: {cpu: 10m, memory: 16Mi}
