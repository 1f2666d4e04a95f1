{{- /* What the schema cannot say, or not with a remedy. No message quotes a value, which may be a secret. */ -}}
{{- define "kubemoor.check" -}}
{{- with .Values -}}
{{- if not .cloud -}}
  {{- fail "set cloud to proxmox, hcloud, openstack or several" -}}
{{- end -}}
{{- if and .servers.autoscaler.enabled (not (and .servers.enabled .servers.autoscaler.tlsSecret)) -}}
  {{- fail "servers.autoscaler needs servers.enabled, and a Secret with certificates in servers.autoscaler.tlsSecret" -}}
{{- end -}}
{{- if not .image.repository -}}
  {{- fail "set image.repository to where you pushed the image that `cargo xtask image` builds" -}}
{{- end -}}
{{- if regexMatch "[:@][^/]*$" .image.repository -}}
  {{- fail "image.repository has a tag or digest: move it to image.tag or image.digest" -}}
{{- end -}}
{{- if not (or .config .existingConfigSecret) -}}
  {{- fail "give the cloud's configuration as config, or name a Secret that has it in existingConfigSecret" -}}
{{- end -}}
{{- if and .existingConfigSecret (or .config .configFiles) -}}
  {{- fail "with existingConfigSecret, config and configFiles would be ignored: give one or the other" -}}
{{- end -}}
{{- if and .existingConfigSecretKey (not .existingConfigSecret) -}}
  {{- fail "existingConfigSecretKey needs existingConfigSecret" -}}
{{- end -}}
{{- if and .config (eq .cloud "openstack") (not (kindIs "string" .config)) -}}
  {{- fail "for openstack, config is the text of cloud.conf: use --set-file config=cloud.conf" -}}
{{- end -}}
{{- if and .config (eq .cloud "hcloud") -}}
  {{- if not (and (kindIs "map" .config) (get .config "token")) -}}
    {{- fail "for hcloud, config is a map with a token: use --set-file config.token=FILE" -}}
  {{- end -}}
  {{- if omit .config "token" "network" "robot-user" "robot-password" -}}
    {{- fail "for hcloud, config takes only token, network, robot-user and robot-password: put variables under env" -}}
  {{- end -}}
{{- end -}}
{{- if .csi.enabled -}}
  {{- if and (eq .cloud "several") (not (or .csi.configKey .csi.configKeys)) -}}
    {{- fail "with several clouds, set csi.configKeys to the name of each driver's configuration in the Secret" -}}
  {{- end -}}
  {{- if and (ne .cloud "several") .csi.configKeys -}}
    {{- fail "csi.configKeys is for several clouds: use csi.configKey" -}}
  {{- end -}}
  {{- range append (values .csi.configKeys) .csi.configKey | compact -}}
    {{- if and $.Values.config (not $.Values.csi.existingConfigSecret) (not (hasKey $.Values.configFiles .)) -}}
      {{- fail "csi.configKey or csi.configKeys names no file in configFiles" -}}
    {{- end -}}
  {{- end -}}
  {{- if and .csi.snapshots (eq .cloud "hcloud") -}}
    {{- fail "Hetzner has no snapshots of volumes: remove csi.snapshots" -}}
  {{- end -}}
  {{- if and .csi.volumeSnapshotClasses (not .csi.snapshots) -}}
    {{- fail "csi.volumeSnapshotClasses needs csi.snapshots=true" -}}
  {{- end -}}
{{- else if or .csi.storageClasses .csi.volumeAttributesClasses .csi.volumeSnapshotClasses -}}
  {{- fail "the classes under csi need csi.enabled=true" -}}
{{- end -}}
{{- end -}}
{{- end }}
