apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
      additionalPrinterColumns:
        - {name: Priority, type: integer, jsonPath: .spec.priority}
        - {name: Members, type: integer, jsonPath: .status.memberCount}
        - {name: Conflicts, type: integer, jsonPath: .status.conflictCount}
        - {name: Status, type: string, jsonPath: .status.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Gives labels, annotations and taints to the Nodes whose instances it selects.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [selector]
              properties:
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
