{{- define "kubemoor.rules" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- if ne .Values.cloud "proxmox" }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [""], resources: [services/status], verbs: [patch]}
{{- end }}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
{{- if or .Values.servers.enabled (ne (include "kubemoor.failover" .) "off") }}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
{{- end }}
{{- if .Values.approveKubeletCertificates }}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kubelet-serving], verbs: [approve]}
- {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
{{- end }}
- {apiGroups: [kubemoor.dev], resources: [nodegroups], verbs: [list, watch]}
- {apiGroups: [kubemoor.dev], resources: [nodegroups/status], verbs: [patch]}
{{- if .Values.servers.enabled }}
- {apiGroups: [kubemoor.dev], resources: [nodegroups], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get]}
{{- end }}
{{- if include "kubemoor.servesMetrics" . }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- end }}

{{- define "kubemoor.systemRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "kubemoor.lease" . | quote }}]
  verbs: [get, update]
{{- with .Values.servers }}
{{- if and .enabled .userDataSecrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson .userDataSecrets }}, verbs: [get]}
{{- end }}
{{- if and .enabled .bootstrapTokens }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- end }}
{{- end -}}

{{- include "kubemoor.serviceAccount" (list . "controller") }}
{{- include "kubemoor.grant" (list . "controller" "ClusterRole" "" "kubemoor.rules") }}
{{- include "kubemoor.grant" (list . "controller" "Role" "kube-system" "kubemoor.systemRules") }}
