apiVersion: v1
items:
- kind: Node
  metadata:
    name: a
    creationTimestamp: "2026-01-01T00:00:00Z"
    labels: &zone {topology.kubernetes.io/zone: pve-1}
    annotations:
      alpha.kubernetes.io/provided-node-ip: 192.0.2.1
      kubemoor.dev/managed: '{"reverts":{"x":{"count":2,"last":"2026-01-01T00:00:00Z"}}}'
  spec:
    providerID: proxmox://lab/100
    podCIDRs: [198.18.0.0/24]
    taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, effect: NoSchedule}]
  status:
    addresses: [{type: InternalIP, address: 192.0.2.1}]
    conditions:
    - {type: Ready, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}
    - {type: CloudSynced, status: "False", reason: InstanceNotFound, message: "none — name: a. Fix: look"}
- kind: Pod
  metadata: {name: a, namespace: default}
  spec:
    nodeSelector: *zone
    containers:
    - image: proxmox-cloud-controller-manager
      args: ["--cloud-provider=$(CLOUD)", "--controllers=*,-route"]
      env: [{name: CLOUD, value: proxmox}]
    volumes: [{name: v, persistentVolumeClaim: {claimName: a}}]
  status: {phase: Pending}
- kind: Lease
  metadata: {name: cloud-controller-manager, namespace: kube-system}
  spec: {holderIdentity: a, leaseDurationSeconds: 15, renewTime: "2026-01-01T00:05:00.000000Z"}
- kind: Secret
  metadata: {name: a}
  stringData:
    token: hunter2
kind: List
