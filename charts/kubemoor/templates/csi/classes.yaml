{{- define "kubemoor.csi.classMetadata" -}}
{{- $class := last . -}}
{{- $annotations := deepCopy ($class.annotations | default dict) -}}
{{- if $class.default }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" true }}{{ end -}}
name: {{ quote $class.name }}
labels:
  {{- include "kubemoor.labels" (list (first .) "csi") | nindent 2 }}
  {{- include "kubemoor.strings" $class.labels | trim | nindent 2 }}
{{- with $annotations }}
annotations:
  {{- include "kubemoor.strings" . | trim | nindent 2 }}
{{- end }}
{{- end }}

{{- if .Values.csi.enabled }}
{{- range $cloud, $driver := include "kubemoor.csi.drivers" . | fromYaml }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  {{- include "kubemoor.csi.classMetadata" (list $ (pick $driver "name")) | nindent 2 }}
spec:
  attachRequired: true
  podInfoOnMount: true
  storageCapacity: {{ $driver.hasCapacity }}
  volumeLifecycleModes: [Persistent]
  {{- /* Before 1.29 the field cannot be changed, so an upgrade would fail. */}}
  {{- if or (eq $cloud "hcloud") (semverCompare ">=1.29-0" $.Capabilities.KubeVersion.Version) }}
  fsGroupPolicy: File
  {{- end }}
  {{- if eq $cloud "hcloud" }}
  seLinuxMount: true
  {{- end }}
{{- end }}
{{- range .Values.csi.storageClasses }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  {{- include "kubemoor.csi.classMetadata" (list $ .) | nindent 2 }}
{{- $driver := include "kubemoor.csi.driverOf" (list $ .) }}
provisioner: {{ $driver }}
allowVolumeExpansion: true
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
parameters:
  {{- $parameters := deepCopy (.parameters | default dict) }}
  {{- if ne (contains "proxmox" $driver) (not (empty .storage)) }}
  {{- fail "a class under csi.storageClasses needs storage if it is for Proxmox, and takes none otherwise" }}
  {{- end }}
  {{- with .storage }}{{ $_ := set $parameters "storage" . }}{{ end }}
  {{- with .fstype }}{{ $_ := set $parameters "csi.storage.k8s.io/fstype" . }}{{ end }}
  {{- include "kubemoor.strings" $parameters | trim | nindent 2 }}
{{- include "kubemoor.given" (pick . "mountOptions" "allowedTopologies") }}
{{- end }}
{{- range .Values.csi.volumeAttributesClasses }}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  {{- include "kubemoor.csi.classMetadata" (list $ .) | nindent 2 }}
driverName: {{ include "kubemoor.csi.driverOf" (list $ .) }}
parameters:
  {{- include "kubemoor.strings" .parameters | trim | nindent 2 }}
{{- end }}
{{- range .Values.csi.volumeSnapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  {{- include "kubemoor.csi.classMetadata" (list $ .) | nindent 2 }}
driver: {{ include "kubemoor.csi.driverOf" (list $ .) }}
deletionPolicy: {{ .deletionPolicy | default "Delete" }}
{{- with .parameters }}
parameters:
  {{- include "kubemoor.strings" . | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
