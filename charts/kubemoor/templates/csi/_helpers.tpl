{{- /* By cloud, each driver that is installed, as YAML: its name, its two components, and its key in the Secret. */ -}}
{{- define "kubemoor.csi.drivers" -}}
{{- $csi := .Values.csi -}}
{{- $isMixed := eq .Values.cloud "several" -}}
{{- $keys := dict .Values.cloud ($csi.configKey | default (include "kubemoor.configKey" .)) -}}
{{- if $isMixed -}}
  {{- $keys = deepCopy $csi.configKeys -}}
  {{- with $csi.configKey }}{{ $_ := set $keys "proxmox" . }}{{ end -}}
{{- end -}}
{{- $names := dict "proxmox" "csi.proxmox.sinextra.dev" "hcloud" "csi.hetzner.cloud" "openstack" "cinder.csi.openstack.org" -}}
{{- range $cloud, $key := ($csi.enabled | ternary $keys dict) }}
{{- $own := get ($isMixed | ternary (dict "hcloud" "csi-hcloud" "openstack" "csi-cinder") dict) $cloud }}
{{ $cloud }}:
  name: {{ get $names $cloud }}
  controller: {{ $own | default "csi-controller" }}
  node: {{ $own | default "csi" }}-node
  key: {{ quote $key }}
  {{- /* Hetzner does not tell its quota. */}}
  hasCapacity: {{ and $csi.capacity (ne $cloud "hcloud") }}
  hasSnapshots: {{ and $csi.snapshots (ne $cloud "hcloud") }}
{{- end }}
{{- end }}

{{- /* The name of a class's driver. Takes (list $ CLASS). */ -}}
{{- define "kubemoor.csi.driverOf" -}}
{{- $drivers := include "kubemoor.csi.drivers" (first .) | fromYaml -}}
{{- $cloud := (last .).cloud | default (eq (len $drivers) 1 | ternary (keys $drivers | first) "proxmox") -}}
{{- if not (hasKey $drivers $cloud) -}}
  {{- fail "a class under csi is for a driver that is not installed: set its cloud to one of csi.configKeys" -}}
{{- end -}}
{{- (get $drivers $cloud).name -}}
{{- end }}

{{- /* Keeps a node plugin on its own cloud's Nodes, by labels that the controller gives them. Takes (list $ CLOUD). */ -}}
{{- define "kubemoor.csi.nodeAffinity" -}}
{{- $cloud := last . -}}
{{- $terms := list -}}
{{- if eq (first .).Values.cloud "several" -}}
  {{- $terms = list (get (dict
    "proxmox" (dict "key" "kubemoor.dev/host" "operator" "Exists")
    "hcloud" (dict "key" "instance.hetzner.cloud/provided-by" "operator" "In" "values" (list "cloud"))
    "openstack" (dict "key" "topology.openstack.org/host-id" "operator" "Exists")) $cloud) -}}
{{- else if eq $cloud "hcloud" -}}
  {{- $terms = list (dict "key" "instance.hetzner.cloud/provided-by" "operator" "NotIn" "values" (list "robot")) -}}
{{- end -}}
{{- $affinity := deepCopy (first .).Values.csi.node.affinity -}}
{{- if $terms -}}
  {{- $own := $affinity.nodeAffinity | default dict -}}
  {{- $all := list -}}
  {{- range dig "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" (list dict) $own -}}
    {{- $all = append $all (set (deepCopy .) "matchExpressions" (concat (.matchExpressions | default list) $terms)) -}}
  {{- end -}}
  {{- $_ := set $own "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $all) -}}
  {{- $_ := set $affinity "nodeAffinity" $own -}}
{{- end -}}
{{- include "kubemoor.given" (dict "affinity" $affinity) -}}
{{- end }}

{{- /* Takes (list $ NAME ARGS). NAME is its key under csi.sidecars. */ -}}
{{- define "kubemoor.csi.sidecar" -}}
{{- $ := first . -}}
{{- $name := index . 1 -}}
- name: {{ kebabcase $name }}
  image: {{ get $.Values.csi.sidecars $name | quote }}
  args:
    - --csi-address=/csi/csi.sock
    {{- range last . }}
    - {{ quote . }}
    {{- end }}
  {{- include "kubemoor.given" (dict "resources" $.Values.csi.sidecars.resources "securityContext" $.Values.securityContext) | trim | nindent 2 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    - {name: socket, mountPath: /csi}
{{- end }}

{{- /* The node plugin answers for itself, and the liveness sidecar for the controller. */ -}}
{{- define "kubemoor.csi.probe" -}}
livenessProbe:
  httpGet: {port: 9808, path: /healthz}
  initialDelaySeconds: 10
  timeoutSeconds: 10
  periodSeconds: 20
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
