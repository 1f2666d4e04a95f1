{{- if .Values.csi.enabled }}
{{- $csi := .Values.csi }}
{{- $component := list . "csi-controller" }}
{{- $elected := list "--leader-election" (print "--timeout=" $csi.timeout) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubemoor.metadata" $component | nindent 2 }}
spec:
  # Each sidecar elects a leader of its own, so two pods could both be writing to one VM.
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
            - --cloud-config={{ include "kubemoor.configDir" . }}/{{ $csi.configKey | default (include "kubemoor.configKey" .) }}
            {{- if .Values.metrics.serviceMonitor.enabled }}
            - --metrics-address=:8080
            {{- end }}
            {{- range $csi.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if .Values.metrics.serviceMonitor.enabled }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          {{- end }}
          {{- with include "kubemoor.env" . }}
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
        {{- $capacity := $csi.capacity | ternary (list "--enable-capacity" "--capacity-ownerref-level=2") list }}
        {{- include "kubemoor.csi.sidecar" (list . "provisioner" (concat $typed $capacity)) | nindent 8 }}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- /* Volumes grow while in use, so it need not watch every pod. */}}
        {{- include "kubemoor.csi.sidecar" (list . "resizer" (append $elected "--handle-volume-inuse-error=false")) | nindent 8 }}
        {{- if $csi.snapshots }}
        {{- include "kubemoor.csi.sidecar" (list . "snapshotter" $elected) | nindent 8 }}
        {{- end }}
        {{- include "kubemoor.csi.sidecar" (list . "livenessProbe" (list "--probe-timeout=8s")) | nindent 8 }}
      volumes:
        - {name: socket, emptyDir: {}}
        {{- include "kubemoor.configVolumes" . | nindent 8 }}
{{- end }}
