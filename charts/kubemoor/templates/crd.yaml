{{- if .Values.crds.install }}
{{- /* Not under crds/, which Helm never upgrades. It is kept, as deleting it would delete every NodeGroup. */}}
{{- $metadata := "\nmetadata:\n" }}
{{ .Files.Get "files/nodegroups.yaml" | replace $metadata (print $metadata "  annotations: {helm.sh/resource-policy: keep}\n") }}
{{- end }}
