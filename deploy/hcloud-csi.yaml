# Rendered from charts/kubemoor by `cargo xtask manifests`. Change the chart, not this file.
# It needs the Secret kube-system/kubemoor with the key token, and your image in place of
# localhost/kubemoor. See docs/guides/install.md.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubemoor-csi-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-controller
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubemoor-csi-node
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-node
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubemoor
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations: {helm.sh/resource-policy: keep}
  name: nodegroups.kubemoor.dev
spec:
  group: kubemoor.dev
  scope: Cluster
  names:
    kind: NodeGroup
    listKind: NodeGroupList
    plural: nodegroups
    singular: nodegroup
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.servers.count}
      additionalPrinterColumns:
        - {name: Priority, type: integer, jsonPath: .spec.priority}
        - {name: Members, type: integer, jsonPath: .status.memberCount}
        - {name: Conflicts, type: integer, jsonPath: .status.conflictCount}
        - {name: Wanted, type: integer, jsonPath: .status.servers.size}
        - {name: Ready, type: integer, jsonPath: .status.servers.ready}
        - {name: Up-to-date, type: integer, jsonPath: .status.servers.upToDate}
        - {name: Status, type: string, jsonPath: .status.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Gives labels, annotations and taints to the Nodes whose instances it selects or makes.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: "!has(self.spec.servers) || (self.metadata.name.size() <= 50 && !self.metadata.name.contains('.'))"
              message: a group with servers needs a name of at most 50 characters, with no dot
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: has(self.selector) || has(self.servers)
                  fieldPath: .selector
                  reason: FieldValueRequired
                  message: a group needs a selector, or servers
                - rule: >-
                    !has(self.replicas) ||
                    (has(self.servers) && self.servers.min <= self.replicas && self.replicas <= self.servers.max)
                  message: replicas needs servers, and must lie between their min and max
              properties:
                replicas:
                  description: How many servers there should be. Leave it out if the autoscaler sets the size.
                  type: integer
                  format: int32
                  minimum: 0
                servers:
                  description: The workers that the group makes, if the controller has --manage-servers.
                  type: object
                  required: [max, type, image]
                  x-kubernetes-validations:
                    - rule: self.min <= self.max
                      message: min must not be above max
                    - rule: "[has(self.hetzner), has(self.openstack), has(self.proxmox)].exists_one(given, given)"
                      message: give exactly one of hetzner, openstack and proxmox; {} will do for the first two
                    - rule: has(self.hetzner) == has(oldSelf.hetzner) && has(self.proxmox) == has(oldSelf.proxmox)
                      message: servers cannot change their cloud; make a second group, and scale this one to zero
                    - rule: self.maxSurge + self.maxUnavailable > 0
                      message: maxSurge and maxUnavailable cannot both be 0
                    - rule: "!has(self.bootstrapToken) || has(self.userDataSecret)"
                      message: a bootstrap token reaches the server in its user data, so set userDataSecret
                    - rule: "!has(self.proxmox) || (has(self.zone) && self.type.matches('^[1-9][0-9]{0,3}VCPU-[1-9][0-9]{0,4}GB$'))"
                      message: on Proxmox, zone must name the host, and type must be like 4VCPU-8GB
                    - rule: "!has(self.proxmox) || !has(self.userDataSecret) || has(self.proxmox.isoStorage)"
                      message: on Proxmox, user data needs proxmox.isoStorage
                  properties:
                    min: {type: integer, format: int32, minimum: 0, default: 0}
                    max: {type: integer, format: int32, minimum: 0, maximum: 1000}
                    type:
                      description: A server type or flavor. On Proxmox, cores and memory, as in 4VCPU-8GB.
                      type: string
                      minLength: 1
                      maxLength: 255
                    image:
                      description: An image's name or ID. On Proxmox, a template's.
                      type: string
                      minLength: 1
                      maxLength: 255
                    zone:
                      description: A Hetzner location, an availability zone, or a Proxmox host.
                      type: string
                      minLength: 1
                      maxLength: 255
                    account:
                      description: Chooses among several of one kind, by a cloud's name or as in proxmox/lab.
                      type: string
                      minLength: 1
                    userDataSecret:
                      description: A Secret in the namespace of the controller's Lease.
                      type: object
                      required: [name, key]
                      properties:
                        name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'}
                        key: {type: string, minLength: 1, maxLength: 253}
                    bootstrapToken:
                      description: Makes a short-lived token for each server, for __KUBEMOOR_BOOTSTRAP_TOKEN__.
                      type: object
                      properties:
                        group:
                          type: string
                          pattern: '^system:bootstrappers:[a-z0-9:-]{0,255}[a-z0-9]$'
                          default: system:bootstrappers:kubeadm:default-node-token
                    maxSurge: {type: integer, format: int32, minimum: 0, maximum: 1000, default: 1}
                    maxUnavailable: {type: integer, format: int32, minimum: 0, maximum: 1000, default: 0}
                    joinTimeoutSeconds: {type: integer, format: int32, minimum: 1, maximum: 86400, default: 900}
                    hetzner:
                      type: object
                      properties:
                        sshKeys: {type: array, items: {type: string}}
                        networks: {type: array, items: {type: integer, format: int64, minimum: 1}}
                        firewalls: {type: array, items: {type: integer, format: int64, minimum: 1}}
                        placementGroup: {type: integer, format: int64, minimum: 1}
                        publicIPv4: {type: boolean}
                        publicIPv6: {type: boolean}
                        labels: {type: object, maxProperties: 32, additionalProperties: {type: string, maxLength: 63}}
                    openstack:
                      type: object
                      properties:
                        networks: {type: array, items: {type: string, format: uuid}}
                        securityGroups: {type: array, items: {type: string}}
                        keyName: {type: string, minLength: 1}
                        serverGroup: {type: string, format: uuid}
                        configDrive: {type: boolean}
                        rootVolume:
                          type: object
                          required: [sizeGiB]
                          properties:
                            sizeGiB: {type: integer, format: int32, minimum: 1}
                            type: {type: string, minLength: 1}
                        metadata: {type: object, maxProperties: 64, additionalProperties: {type: string, maxLength: 255}}
                    proxmox:
                      type: object
                      required: [vmids]
                      properties:
                        vmids:
                          type: object
                          required: [first, last]
                          x-kubernetes-validations:
                            - rule: self.first <= self.last && (self.last < 9999 || self.first > 9999)
                              message: first must not be above last, and 9999 is for the CSI driver's disks
                          properties:
                            first: {type: integer, format: int32, minimum: 100, maximum: 999999999}
                            last: {type: integer, format: int32, minimum: 100, maximum: 999999999}
                        pool: {type: string, minLength: 1}
                        storage:
                          description: Where a full clone's disks go. Without it, clones are linked.
                          type: string
                          pattern: '^[A-Za-z][-A-Za-z0-9_.]*$'
                        isoStorage:
                          description: Where each server's user data goes, as an ISO.
                          type: string
                          pattern: '^[A-Za-z][-A-Za-z0-9_.]*$'
                selector:
                  description: >-
                    Selects by what the cloud says of an instance. Every field that is given must hold.
                    To select all, write names: ["*"].
                  type: object
                  minProperties: 1
                  properties:
                    kops:
                      description: The cluster and instance group that kOps wrote on the server.
                      type: object
                      required: [cluster, instanceGroup]
                      properties:
                        cluster: {type: string, minLength: 1, maxLength: 255}
                        instanceGroup: {type: string, minLength: 1, maxLength: 255}
                    cloudLabels:
                      description: Hetzner server labels or OpenStack metadata. The instance must have all.
                      type: object
                      minProperties: 1
                      maxProperties: 32
                      additionalProperties: {type: string, maxLength: 255}
                    tags:
                      description: Proxmox or OpenStack tags, in any letter case. The instance must have all.
                      type: array
                      minItems: 1
                      maxItems: 64
                      items: {type: string, minLength: 1, maxLength: 255}
                    placementGroup:
                      description: The name of a Hetzner placement group.
                      type: string
                      minLength: 1
                    pool:
                      description: A Proxmox pool. The credentials need Pool.Audit on it.
                      type: string
                      minLength: 1
                    names:
                      description: The instance's name must fit one. * and ? are wildcards; letter case is ignored.
                      type: array
                      minItems: 1
                      maxItems: 64
                      items: {type: string, minLength: 1, maxLength: 255}
                    instanceTypes:
                      description: One of these, spelt as in the label node.kubernetes.io/instance-type.
                      type: array
                      minItems: 1
                      maxItems: 64
                      items: {type: string, minLength: 1, maxLength: 255}
                    regions:
                      description: One of these, spelt as in the label topology.kubernetes.io/region.
                      type: array
                      minItems: 1
                      maxItems: 64
                      items: {type: string, minLength: 1, maxLength: 255}
                    zones:
                      description: One of these, spelt as in the label topology.kubernetes.io/zone.
                      type: array
                      minItems: 1
                      maxItems: 64
                      items: {type: string, minLength: 1, maxLength: 255}
                priority:
                  description: Where two groups disagree, the higher priority wins, and then the earlier name.
                  type: integer
                  format: int32
                  minimum: -1000000
                  maximum: 1000000
                  default: 0
                labels:
                  type: object
                  maxProperties: 128
                  additionalProperties:
                    type: string
                    maxLength: 63
                    pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'
                  x-kubernetes-validations:
                    - rule: >-
                        self.all(key, key.split('/')[0].size() <= 253 && key.matches(
                        '^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                      message: each key must be a name of at most 63 letters, digits, '-', '_' and '.', after an optional domain and '/'
                annotations:
                  type: object
                  maxProperties: 32
                  additionalProperties: {type: string, maxLength: 1024}
                  x-kubernetes-validations:
                    - rule: >-
                        self.all(key, key.split('/')[0].size() <= 253 && key.matches(
                        '^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                      message: each key must be a name of at most 63 letters, digits, '-', '_' and '.', after an optional domain and '/'
                    - rule: "!('kubemoor.dev/managed' in self) && !('kubemoor.dev/account' in self)"
                      message: kubemoor.dev/managed and kubemoor.dev/account are Kubemoor's own records
                taints:
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [key, effect]
                  items:
                    type: object
                    required: [key, effect]
                    properties:
                      key:
                        type: string
                        maxLength: 317
                        x-kubernetes-validations:
                          - rule: >-
                              self.split('/')[0].size() <= 253 && self.matches(
                              '^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                            message: must be a name of at most 63 letters, digits, '-', '_' and '.', after an optional domain and '/'
                          - rule: "!self.startsWith('node.cloudprovider.kubernetes.io/')"
                            message: taints under node.cloudprovider.kubernetes.io are the cloud controller's own
                      value:
                        type: string
                        maxLength: 63
                        pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'
                      effect:
                        type: string
                        enum: [NoSchedule, PreferNoSchedule, NoExecute]
                allowEviction:
                  description: Lets a NoExecute taint be put on running Nodes. New Nodes get it in any case.
                  type: boolean
                replaceKopsLabels:
                  description: Members do not get the Node labels that kOps wrote on their servers.
                  type: boolean
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                servers:
                  description: The record of the group's servers. Only those on it are ever destroyed.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    size: {type: integer}
                    count: {type: integer}
                    ready: {type: integer}
                    upToDate: {type: integer}
                reason: {type: string, description: "Synced, or the code of a Finding."}
                message: {type: string}
                memberCount: {type: integer}
                members:
                  description: The first 100 Nodes.
                  type: array
                  items: {type: string}
                conflictCount: {type: integer}
                conflicts:
                  description: The first 100 fields that this group has won or lost.
                  type: array
                  items:
                    type: object
                    properties:
                      field: {type: string}
                      winner: {type: string, description: "A group's name, or (cloud)."}
                      loser: {type: string}
                      nodes: {type: integer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "kubemoor-csi-controller"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses, csinodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "kubemoor-csi-node"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-node
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "kubemoor"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [kubemoor.dev], resources: [nodegroups], verbs: [list, watch]}
  - {apiGroups: [kubemoor.dev], resources: [nodegroups/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "kubemoor-csi-controller"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-controller
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubemoor-csi-controller"}
subjects:
  - {kind: ServiceAccount, name: kubemoor-csi-controller, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "kubemoor-csi-node"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-node
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubemoor-csi-node"}
subjects:
  - {kind: ServiceAccount, name: kubemoor-csi-node, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "kubemoor"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubemoor"}
subjects:
  - {kind: ServiceAccount, name: kubemoor, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "kubemoor-csi-controller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  # By name, as this namespace may hold the Leases of the control plane too.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - csi-hetzner-cloud
      - external-attacher-leader-csi-hetzner-cloud
      - external-resizer-csi-hetzner-cloud
      - kubemoor-witnesses-csi-hetzner-cloud
    verbs: [get, update]
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "kubemoor"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["cloud-controller-manager"]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "kubemoor-csi-controller"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-controller
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubemoor-csi-controller"}
subjects:
  - {kind: ServiceAccount, name: kubemoor-csi-controller, namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "kubemoor"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubemoor"}
subjects:
  - {kind: ServiceAccount, name: kubemoor, namespace: "kube-system"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kubemoor-csi-node
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-node
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubemoor
      app.kubernetes.io/instance: "kubemoor"
      app.kubernetes.io/component: csi-node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubemoor
        app.kubernetes.io/instance: "kubemoor"
        app.kubernetes.io/component: csi-node
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: kubemoor-csi-node
      enableServiceLinks: false
      # The kubelet's directories belong to root.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: instance.hetzner.cloud/provided-by
                operator: NotIn
                values:
                - robot
      containers:
        - name: driver
          image: "localhost/kubemoor-csi-node:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [kubemoor]
          args:
            - csi
            - node
            - --csi-address=unix:///csi/csi.sock
            - --cloud-provider=hcloud
            - --node-id=$(NODE_NAME)
            - "--kubelet-registration-path=/var/lib/kubelet/plugins/csi.hetzner.cloud/csi.sock"
            - --health-address=:9808
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - name: "ENABLE_METRICS"
              value: "false"
          readinessProbe:
            httpGet: {port: 9808, path: /readyz}
            periodSeconds: 5
          livenessProbe:
            httpGet: {port: 9808, path: /healthz}
            initialDelaySeconds: 10
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
            # For the locks of cryptsetup and the cache of blkid.
            - {name: run, mountPath: /run}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # With a wrong kubeletDir the pod must not start, or it would mount where the kubelet does not look.
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: registration, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}}
        - {name: socket, hostPath: {path: "/var/lib/kubelet/plugins/csi.hetzner.cloud", type: DirectoryOrCreate}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: run, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {medium: Memory}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubemoor-csi-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi-controller
    app.kubernetes.io/version: "0.1.0"
spec:
  # Each sidecar elects a leader of its own, so two pods could both be writing to one instance.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: kubemoor
      app.kubernetes.io/instance: "kubemoor"
      app.kubernetes.io/component: csi-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubemoor
        app.kubernetes.io/instance: "kubemoor"
        app.kubernetes.io/component: csi-controller
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: kubemoor-csi-controller
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: node-role.kubernetes.io/master
        operator: Exists
      - key: node-role.kubernetes.io/etcd
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 15
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
        - name: driver
          image: "localhost/kubemoor:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - csi
            - controller
            - --csi-address=unix:///csi/csi.sock
            - --cloud-provider=hcloud
          env:
            - name: "ENABLE_METRICS"
              value: "false"
            - name: "HCLOUD_TOKEN_FILE"
              value: "/etc/hcloud/token"
          livenessProbe:
            httpGet: {port: 9808, path: /healthz}
            initialDelaySeconds: 10
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: config, mountPath: /etc/hcloud, readOnly: true}
        - name: attacher
          image: "registry.k8s.io/sig-storage/csi-attacher:v4.10.0"
          args:
            - --csi-address=/csi/csi.sock
            - "--leader-election"
            - "--timeout=3m"
            - "--default-fstype=ext4"
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.0.0"
          args:
            - --csi-address=/csi/csi.sock
            - "--leader-election"
            - "--timeout=3m"
            - "--default-fstype=ext4"
            - "--extra-create-metadata"
            - "--strict-topology"
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /csi}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - name: resizer
          image: "registry.k8s.io/sig-storage/csi-resizer:v2.0.0"
          args:
            - --csi-address=/csi/csi.sock
            - "--leader-election"
            - "--timeout=3m"
            - "--handle-volume-inuse-error=false"
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: liveness-probe
          image: "registry.k8s.io/sig-storage/livenessprobe:v2.16.0"
          args:
            - --csi-address=/csi/csi.sock
            - "--probe-timeout=8s"
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {name: socket, emptyDir: {}}
        - name: config
          secret: {secretName: "kubemoor"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubemoor
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      # A new pod needs the old one's port on the Node, so the old one goes first.
      maxSurge: 0
      # A replica that is known to have no Node would use up the allowance, and stall the update.
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kubemoor
      app.kubernetes.io/instance: "kubemoor"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubemoor
        app.kubernetes.io/instance: "kubemoor"
        app.kubernetes.io/component: controller
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: kubemoor
      # It must run before the CNI and the cluster's DNS do.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
      - key: node.kubernetes.io/not-ready
        operator: Exists
      - key: node.kubernetes.io/network-unavailable
        operator: Exists
      - key: node.cluster.x-k8s.io/uninitialized
        operator: Exists
      - key: node.cilium.io/agent-not-ready
        operator: Exists
      - key: node.kubernetes.io/out-of-service
        operator: Exists
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: node-role.kubernetes.io/master
        operator: Exists
      - key: node-role.kubernetes.io/etcd
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        # On Proxmox a zone is a host, whose failure must leave a replica to deal with it.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: kubemoor
                    app.kubernetes.io/instance: "kubemoor"
                    app.kubernetes.io/component: controller
      containers:
        - name: kubemoor
          image: "localhost/kubemoor:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --cloud-provider=hcloud
            - --leader-elect-resource-name=cloud-controller-manager
            - --bind-address=127.0.0.1
            - --secure-port=10268
            - --label-foreign-nodes
          env:
            - name: "HCLOUD_METRICS_ENABLED"
              value: "false"
            - name: "HCLOUD_NETWORK"
              valueFrom:
                secretKeyRef:
                  key: network
                  name: kubemoor
                  optional: true
            - name: "HCLOUD_TOKEN_FILE"
              value: "/etc/hcloud/token"
          ports:
            # The scheduler keeps two pods with one host port on different Nodes.
            - {name: https, containerPort: 10268, hostPort: 10268, protocol: TCP}
          # A pod on the host's network has no address until its Node is initialised.
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: https, scheme: HTTPS, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: https, scheme: HTTPS, path: /readyz}
            timeoutSeconds: 5
            periodSeconds: 5
          # Nor does `kubectl logs` work until then, so a crash is told in the pod's status.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/hcloud, readOnly: true}
      volumes:
        - name: config
          secret: {secretName: "kubemoor"}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "csi.hetzner.cloud"
  labels:
    app.kubernetes.io/name: kubemoor
    app.kubernetes.io/instance: "kubemoor"
    app.kubernetes.io/component: csi
    app.kubernetes.io/version: "0.1.0"
spec:
  attachRequired: true
  podInfoOnMount: true
  storageCapacity: false
  volumeLifecycleModes: [Persistent]
  fsGroupPolicy: File
  seLinuxMount: true
