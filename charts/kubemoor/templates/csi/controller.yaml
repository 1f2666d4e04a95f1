{{- range $cloud, $driver := include "kubemoor.csi.drivers" . | fromYaml }}
{{- with $ }}
{{- $csi := .Values.csi }}
{{- $component := list . $driver.controller }}
{{- $elected := list "--leader-election" (print "--timeout=" $csi.timeout) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubemoor.metadata" $component | nindent 2 }}
spec:
  # Each sidecar elects a leader of its own, so two pods could both be writing to one instance.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "kubemoor.selector" $component | nindent 6 }}
  template:
    metadata:
      {{- include "kubemoor.podMetadata" $component | nindent 6 }}
    spec:
      serviceAccountName: {{ include "kubemoor.nameOf" $component }}
      enableServiceLinks: false
      {{- include "kubemoor.given" (dict
        "priorityClassName" .Values.priorityClassName
        "imagePullSecrets" .Values.imagePullSecrets
        "hostAliases" .Values.hostAliases
        "securityContext" .Values.podSecurityContext
        "nodeSelector" $csi.controller.nodeSelector
        "tolerations" (concat $csi.controller.tolerations .Values.extraTolerations)) | trim | nindent 6 }}
      affinity:
        {{- with $csi.controller.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- include "kubemoor.preferControlPlane" . | nindent 8 }}
        {{- end }}
      containers:
        - name: driver
          image: {{ include "kubemoor.image" (list . .Values.image) }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - csi
            - controller
            - --csi-address=unix:///csi/csi.sock
            - --cloud-provider={{ $cloud }}
            {{- $config := print (include "kubemoor.configDir" .) "/" $driver.key }}
            {{- if ne $cloud "hcloud" }}
            - --cloud-config={{ $config }}
            {{- end }}
            {{- if eq $cloud "openstack" }}
            - {{ print "--cluster=" (.Values.clusterName | default "kubernetes") | quote }}
            {{- end }}
            {{- if include "kubemoor.servesMetrics" . }}
            - --metrics-address=:8080
            {{- end }}
            {{- range $csi.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if include "kubemoor.servesMetrics" . }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          {{- end }}
          {{- $own := eq $cloud "hcloud" | ternary (dict "HCLOUD_TOKEN_FILE" $config "ENABLE_METRICS" false) dict }}
          {{- with include "kubemoor.variables" (list $own .Values.env) }}
          env:
            {{- trim . | nindent 12 }}
          {{- end }}
          {{- include "kubemoor.csi.probe" . | nindent 10 }}
          {{- include "kubemoor.given" (dict "resources" $csi.controller.resources "securityContext" .Values.securityContext) | trim | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            {{- include "kubemoor.configMounts" . | nindent 12 }}
        {{- $typed := append $elected "--default-fstype=ext4" }}
        {{- include "kubemoor.csi.sidecar" (list . "attacher" $typed) | nindent 8 }}
        {{- $capacity := $driver.hasCapacity | ternary (list "--enable-capacity" "--capacity-ownerref-level=2") list }}
        {{- /* As in the Go charts: the volume is named after its claim, and on Hetzner is made where its pod is. */}}
        {{- $extra := get (dict "proxmox" list "hcloud" (list "--extra-create-metadata" "--strict-topology") "openstack" (list "--extra-create-metadata")) $cloud }}
        {{- include "kubemoor.csi.sidecar" (list . "provisioner" (concat $typed $capacity $extra)) | nindent 8 }}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- /* Volumes grow while in use, so it need not watch every pod. */}}
        {{- include "kubemoor.csi.sidecar" (list . "resizer" (append $elected "--handle-volume-inuse-error=false")) | nindent 8 }}
        {{- if $driver.hasSnapshots }}
        {{- include "kubemoor.csi.sidecar" (list . "snapshotter" $elected) | nindent 8 }}
        {{- end }}
        {{- include "kubemoor.csi.sidecar" (list . "livenessProbe" (list "--probe-timeout=8s")) | nindent 8 }}
      volumes:
        - {name: socket, emptyDir: {}}
        {{- include "kubemoor.configVolumes" (list . $csi.existingConfigSecret) | nindent 8 }}
{{- end }}
{{- end }}
