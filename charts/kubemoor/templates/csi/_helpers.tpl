{{- define "kubemoor.csi.driver" }}csi.proxmox.sinextra.dev{{ end }}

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

{{- /* The liveness sidecar answers for the driver's container. */ -}}
{{- define "kubemoor.csi.probe" -}}
livenessProbe:
  httpGet: {port: 9808, path: /healthz}
  initialDelaySeconds: 10
  timeoutSeconds: 10
  periodSeconds: 20
  failureThreshold: 6
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
