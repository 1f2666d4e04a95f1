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
{{- end }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kubemoor.metadata" $controller | nindent 2 }}
    {{- include "kubemoor.strings" .serviceMonitor.labels | trim | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "kubemoor.selector" $controller | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: {{ .serviceMonitor.interval }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The certificate is made in memory at each start.
      tlsConfig: {insecureSkipVerify: true}
{{- $monitor := .serviceMonitor }}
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
      # The alerts know every driver by this name.
      relabelings: [{action: replace, targetLabel: job, replacement: {{ $name }}-csi-controller}]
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
  {{- include "kubemoor.metadata" (list $ "dashboard") | nindent 2 }}
    {{- include "kubemoor.strings" .dashboard.labels | trim | nindent 4 }}
data:
  kubemoor.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
