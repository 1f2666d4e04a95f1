{{- /* Where the Go charts mount their Secrets, so that the paths in an existing one hold. */ -}}
{{- define "kubemoor.configDir" -}}
{{- get (dict "proxmox" "/etc/proxmox" "openstack" "/etc/config" "hcloud" "/etc/hcloud" "several" "/etc/kubemoor") .Values.cloud -}}
{{- end }}

{{- define "kubemoor.configKey" -}}
{{- $usual := dict "proxmox" "config.yaml" "openstack" "cloud.conf" "hcloud" "token" "several" "kubemoor.yaml" -}}
{{- .Values.existingConfigSecretKey | default (get $usual .Values.cloud) -}}
{{- end }}

{{- define "kubemoor.configPath" -}}
{{ include "kubemoor.configDir" . }}/{{ include "kubemoor.configKey" . }}
{{- end }}

{{- define "kubemoor.secretName" -}}
{{- .Values.existingConfigSecret | default (include "kubemoor.name" .) | quote -}}
{{- end }}

{{- /* The whole Secret and no subPath, so that changes reach the running process. Takes (list $ SECRET), where an
empty SECRET is the controller's. */ -}}
{{- define "kubemoor.configVolumes" -}}
- name: config
  secret: {secretName: {{ empty (last .) | ternary (include "kubemoor.secretName" (first .)) (quote (last .)) }}}
{{- with (first .).Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "kubemoor.configMounts" -}}
- {name: config, mountPath: {{ include "kubemoor.configDir" . }}, readOnly: true}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- /* The controller's variables. The user's replace the chart's, as a name may stand only once. */ -}}
{{- define "kubemoor.env" -}}
{{- $env := dict -}}
{{- if eq .Values.cloud "hcloud" -}}
  {{- $dir := include "kubemoor.configDir" . -}}
  {{- $secret := .Values.existingConfigSecret | default (include "kubemoor.name" .) -}}
  {{- $_ := set $env "HCLOUD_TOKEN_FILE" (include "kubemoor.configPath" .) -}}
  {{- $_ := set $env "HCLOUD_NETWORK" (dict "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" "network" "optional" true))) -}}
  {{- /* That would be a second port on the Node, open to anyone. */ -}}
  {{- $_ := set $env "HCLOUD_METRICS_ENABLED" false -}}
  {{- $hasRobot := and .Values.config (hasKey .Values.config "robot-user") -}}
  {{- if or $hasRobot (hasKey .Values.env "ROBOT_ENABLED") -}}
    {{- $_ := set $env "ROBOT_ENABLED" true -}}
    {{- $_ := set $env "ROBOT_USER_FILE" (print $dir "/robot-user") -}}
    {{- $_ := set $env "ROBOT_PASSWORD_FILE" (print $dir "/robot-password") -}}
  {{- end -}}
{{- end -}}
{{- if eq (include "kubemoor.failover" .) "power-off" -}}
  {{- $_ := set $env "NODE_NAME" (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) -}}
{{- end -}}
{{- include "kubemoor.variables" (list $env .Values.env) -}}
{{- end }}

{{- /* Takes (list CHART'S USER'S). */ -}}
{{- define "kubemoor.variables" -}}
{{- $env := first . -}}
{{- range $name, $value := last . -}}
  {{- $_ := set $env $name $value -}}
{{- end -}}
{{- range $name, $value := $env }}
- name: {{ quote $name }}
  {{- if kindIs "map" $value }}
  {{- toYaml $value | nindent 2 }}
  {{- else }}
  value: {{ include "kubemoor.text" $value | quote }}
  {{- end }}
{{- end }}
{{- end }}
