apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  creationTimestamp: "2026-01-01T00:00:00Z"
  name: prod.k8s.local
spec:
  cloudProvider: hetzner
  kubelet:
    anonymousAuth: false
    nodeLabels:
      a: cluster
      b: cluster
  masterKubelet:
    nodeLabels:
      a: master
    taints:
    - etcd=true:PreferNoSchedule

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  labels:
    kops.k8s.io/cluster: prod.k8s.local
  name: control-plane-fsn1
spec:
  machineType: cx23
  role: Master

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  labels:
    kops.k8s.io/cluster: prod.k8s.local
  name: games
spec:
  kubelet:
    nodeLabels:
      b: kubelet
      c: kubelet
      node-role.kubernetes.io/node: kubelet
  machineType: cx33
  nodeLabels:
    c: group
    kops.k8s.io/instancegroup: games
  role: Node
  taints:
  - app=games:NoSchedule

---

apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  labels:
    kops.k8s.io/cluster: prod.k8s.local
  name: bastions
spec:
  role: Bastion

---

apiVersion: kops.k8s.io/v1alpha2
kind: SSHCredential
metadata:
  name: admin
