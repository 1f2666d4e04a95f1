{{- /* What the schema cannot say, or not with a remedy. No message quotes a value, which may be a secret. */ -}}
{{- define "kubemoor.check" -}}
{{- with .Values -}}
{{- if not .cloud -}}
  {{- fail "set cloud to proxmox, hcloud, openstack or several" -}}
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
  {{- if not (has .cloud (list "proxmox" "several")) -}}
    {{- fail "the CSI driver is for Proxmox: csi.enabled needs cloud to be proxmox or several" -}}
  {{- end -}}
  {{- if and (eq .cloud "several") (not .csi.configKey) -}}
    {{- fail "with several clouds, set csi.configKey to the name of the Proxmox configuration in the Secret" -}}
  {{- end -}}
  {{- if and .csi.configKey .config (not (hasKey .configFiles .csi.configKey)) -}}
    {{- fail "csi.configKey names no file in configFiles" -}}
  {{- end -}}
  {{- if and .csi.volumeSnapshotClasses (not .csi.snapshots) -}}
    {{- fail "csi.volumeSnapshotClasses needs csi.snapshots=true" -}}
  {{- end -}}
{{- else if or .csi.storageClasses .csi.volumeAttributesClasses .csi.volumeSnapshotClasses -}}
  {{- fail "the classes under csi need csi.enabled=true" -}}
{{- end -}}
{{- end -}}
{{- end }}
