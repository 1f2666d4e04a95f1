{{- include "kubemoor.check" . -}}
{{- if not .Values.existingConfigSecret }}
{{- $files := deepCopy .Values.configFiles }}
{{- if eq .Values.cloud "hcloud" }}
{{- $files = merge (deepCopy .Values.config) $files }}
{{- else }}
{{- $_ := set $files (include "kubemoor.configKey" .) .Values.config }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "kubemoor.metadata" (list . "controller") | nindent 2 }}
data:
  {{- range $name, $content := $files }}
  {{ quote $name }}: {{ kindIs "map" $content | ternary (toYaml $content) (include "kubemoor.text" $content) | b64enc | quote }}
  {{- end }}
{{- end }}
