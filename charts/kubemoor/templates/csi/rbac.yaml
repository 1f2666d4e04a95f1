{{- /* The driver and its sidecars share a pod, and so an account. */ -}}
{{- define "kubemoor.csi.rules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses, csinodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
{{- if .Values.csi.snapshots }}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
{{- end }}
{{- end }}

{{- define "kubemoor.csi.localRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
# By name, as this namespace may hold the Leases of the control plane too.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames:
    {{- range include "kubemoor.csi.drivers" . | fromYaml }}
    {{- $driver := replace "." "-" .name }}
    - {{ $driver }}
    - external-attacher-leader-{{ $driver }}
    - external-resizer-{{ $driver }}
    - kubemoor-witnesses-{{ $driver }}
    {{- if .hasSnapshots }}
    - external-snapshotter-leader-{{ $driver }}
    {{- end }}
    {{- end }}
  verbs: [get, update]
{{- if .Values.csi.capacity }}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get]}
{{- end }}
{{- end }}

{{- define "kubemoor.csi.nodeRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- range $driver := include "kubemoor.csi.drivers" . | fromYaml }}
{{- range list $driver.controller $driver.node }}
{{- include "kubemoor.serviceAccount" (list $ .) }}
{{- end }}
{{- include "kubemoor.grant" (list $ $driver.controller "ClusterRole" "" "kubemoor.csi.rules") }}
{{- include "kubemoor.grant" (list $ $driver.controller "Role" $.Release.Namespace "kubemoor.csi.localRules") }}
{{- include "kubemoor.grant" (list $ $driver.node "ClusterRole" "" "kubemoor.csi.nodeRules") }}
{{- end }}
