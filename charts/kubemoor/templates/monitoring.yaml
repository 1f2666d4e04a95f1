{{- define "kubemoor.scraperRules" }}
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}

{{- $controller := list . "controller" }}
{{- $name := include "kubemoor.name" . }}
{{- with .Values.metrics }}
{{- if include "kubemoor.servesMetrics" $ }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kubemoor.metadata" $controller | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: https, port: {{ $.Values.port }}, targetPort: https, protocol: TCP}
  selector:
    {{- include "kubemoor.selector" $controller | nindent 4 }}
{{- range include "kubemoor.csi.drivers" $ | fromYaml }}
{{- $driver := list $ .controller }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "kubemoor.metadata" $driver | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 8080, targetPort: metrics, protocol: TCP}
  selector:
    {{- include "kubemoor.selector" $driver | nindent 4 }}
{{- end }}
{{- end }}
{{- if .serviceMonitor.enabled }}
{{- $monitor := .serviceMonitor }}
{{- $scraper := list $ "metrics" }}
{{- include "kubemoor.serviceAccount" $scraper }}
{{- include "kubemoor.grant" (list $ "metrics" "ClusterRole" "" "kubemoor.scraperRules") }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "kubemoor.metadata" $scraper | nindent 2 }}
  annotations: {kubernetes.io/service-account.name: {{ include "kubemoor.account" $scraper }}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kubemoor.metadata" $controller | nindent 2 }}
    {{- include "kubemoor.strings" $monitor.labels | trim | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kubemoor.selector" $controller | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: {{ $monitor.interval }}
      # The certificate is made in memory and cannot be checked, so the token is one that can only read metrics.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: {{ include "kubemoor.nameOf" $scraper }}, key: token}
      {{- include "kubemoor.given" (pick $monitor "relabelings" "metricRelabelings") | trim | nindent 6 }}
{{- range include "kubemoor.csi.drivers" $ | fromYaml }}
{{- $driver := list $ .controller }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kubemoor.metadata" $driver | nindent 2 }}
    {{- include "kubemoor.strings" $monitor.labels | trim | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kubemoor.selector" $driver | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      {{- /* The alerts know every driver by this name. */}}
      {{- $job := dict "action" "replace" "targetLabel" "job" "replacement" (print $name "-csi-controller") }}
      {{- include "kubemoor.given" (dict "relabelings" (prepend $monitor.relabelings $job) "metricRelabelings" $monitor.metricRelabelings) | trim | nindent 6 }}
{{- end }}
{{- end }}
{{- if .prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kubemoor.metadata" $controller | nindent 2 }}
    {{- include "kubemoor.strings" .prometheusRule.labels | trim | nindent 4 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | replace `job="kubemoor` (print `job="` $name) | trim | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kubemoor.nameOf" (list $ "dashboard") }}
  namespace: {{ .dashboard.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "kubemoor.labels" (list $ "dashboard") | nindent 4 }}
    {{- include "kubemoor.strings" .dashboard.labels | trim | nindent 4 }}
  {{- with .dashboard.annotations }}
  annotations:
    {{- include "kubemoor.strings" . | trim | nindent 4 }}
  {{- end }}
data:
  kubemoor.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
