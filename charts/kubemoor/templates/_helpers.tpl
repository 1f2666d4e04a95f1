{{- define "kubemoor.name" -}}
{{- $own := .Values.nameOverride | default "kubemoor" -}}
{{- $name := .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $own) (contains $own .Release.Name)) -}}
{{- /* Leaves room for -csi-controller. */ -}}
{{- $name | replace "." "-" | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- /* This and the next two take (list $ COMPONENT). */ -}}
{{- define "kubemoor.selector" -}}
app.kubernetes.io/name: kubemoor
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kubemoor.labels" -}}
{{- $ := first . -}}
{{ include "kubemoor.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- /* The chart's own labels stay, as selectors rest on them. */}}
{{- include "kubemoor.strings" (omit $.Values.commonLabels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "app.kubernetes.io/version" "app.kubernetes.io/managed-by") }}
{{- end }}

{{- define "kubemoor.nameOf" -}}
{{ include "kubemoor.name" (first .) }}{{ if ne (last .) "controller" }}-{{ last . }}{{ end }}
{{- end }}

{{- /* The name of a component's account. Takes (list $ COMPONENT). */ -}}
{{- define "kubemoor.account" -}}
{{- eq (last .) "controller" | ternary (first .).Values.serviceAccount.name "" | default (include "kubemoor.nameOf" .) -}}
{{- end }}

{{- /* Takes (list $ COMPONENT). */ -}}
{{- define "kubemoor.serviceAccount" -}}
{{- $ := first . -}}
{{- if $.Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kubemoor.account" . }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "kubemoor.labels" . | nindent 4 }}
  {{- with $.Values.serviceAccount.annotations }}
  annotations:
    {{- include "kubemoor.strings" . | trim | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* A namespaced object's metadata. Takes (list $ COMPONENT). */ -}}
{{- define "kubemoor.metadata" -}}
name: {{ include "kubemoor.nameOf" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "kubemoor.labels" . | nindent 2 }}
{{- end }}

{{- /* Takes (list $ COMPONENT KIND NAMESPACE RULES): a Role or ClusterRole, bound to the component's account.
RULES names a template. */ -}}
{{- define "kubemoor.grant" -}}
{{- $ := first . -}}
{{- $component := slice . 0 2 -}}
{{- $kind := index . 2 -}}
{{- $namespace := index . 3 -}}
{{- $rules := last . -}}
{{- $name := include "kubemoor.nameOf" $component -}}
{{- /* Releases of one name in two namespaces must not share a role. */ -}}
{{- $role := ternary $name (printf "%s:%s" $.Release.Namespace $name) (eq $.Release.Namespace "kube-system") -}}
{{- range $suffix := $.Values.rbac.create | ternary (list "" "Binding") list }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $role | quote }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "kubemoor.labels" $component | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "kubemoor.account" $component }}, namespace: {{ quote $.Release.Namespace }}}
{{- else }}
rules:
  {{- include $rules $ | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Takes (list $ IMAGE), where IMAGE has repository, tag and digest. */ -}}
{{- define "kubemoor.image" -}}
{{- $image := last . -}}
{{- $tag := $image.tag | default (first .).Chart.AppVersion -}}
{{- printf "%s:%v%s" $image.repository $tag (empty $image.digest | ternary "" (print "@" $image.digest)) | quote -}}
{{- end }}

{{- /* A map whose values must be strings. Helm reads every number as a float, and would print 1e+06. */ -}}
{{- define "kubemoor.strings" -}}
{{- range $key, $value := . }}
{{ quote $key }}: {{ include "kubemoor.text" $value | quote }}
{{- end }}
{{- end }}

{{- define "kubemoor.text" -}}
{{- kindIs "string" . | ternary (toString .) (toJson .) -}}
{{- end }}

{{- define "kubemoor.servesMetrics" -}}
{{- if or .Values.metrics.enabled .Values.metrics.serviceMonitor.enabled }}true{{ end -}}
{{- end }}

{{- /* YAML reads a bare off as false. */ -}}
{{- define "kubemoor.failover" -}}
{{- .Values.failover | default "off" -}}
{{- end }}

{{- define "kubemoor.lease" -}}
{{- $usual := eq .Values.cloud "proxmox" | ternary "cloud-controller-manager-proxmox" "cloud-controller-manager" -}}
{{- .Values.leaderElection.lease | default $usual -}}
{{- end }}

{{- /* The metadata of a controller's pod. Takes (list $ COMPONENT). */ -}}
{{- define "kubemoor.podMetadata" -}}
{{- $ := first . -}}
{{- $annotations := deepCopy $.Values.podAnnotations -}}
{{- if and (eq $.Values.cloud "hcloud") $.Values.config -}}
  {{- /* Files are read again when they change, but the network is a variable. */ -}}
  {{- $_ := set $annotations "kubemoor.dev/network" (get $.Values.config "network") -}}
{{- end -}}
labels:
  {{- include "kubemoor.labels" . | nindent 2 }}
  {{- include "kubemoor.strings" $.Values.podLabels | trim | nindent 2 }}
{{- with $annotations }}
annotations:
  {{- include "kubemoor.strings" . | trim | nindent 2 }}
{{- end }}
{{- end }}

{{- /* Each key of a map that has a value, as YAML. */ -}}
{{- define "kubemoor.given" -}}
{{- range $key, $value := . }}
{{- with $value }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}
