{{- range $cloud, $driver := include "kubemoor.csi.drivers" . | fromYaml }}
{{- with $ }}
{{- $node := .Values.csi.node }}
{{- $component := list . $driver.node }}
{{- $kubelet := clean $node.kubeletDir }}
{{- $socketDir := printf "%s/plugins/%s" $kubelet $driver.name }}
{{- $image := dict
  "repository" ($node.image.repository | default (print .Values.image.repository "-csi-node"))
  "tag" ($node.image.tag | default .Values.image.tag)
  "digest" $node.image.digest }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "kubemoor.metadata" $component | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kubemoor.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kubemoor.labels" $component | nindent 8 }}
    spec:
      serviceAccountName: {{ include "kubemoor.nameOf" $component }}
      enableServiceLinks: false
      # The kubelet's directories belong to root.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      {{- include "kubemoor.given" (merge (pick $node "priorityClassName" "nodeSelector" "tolerations") (pick .Values "imagePullSecrets")) | trim | nindent 6 }}
      {{- with include "kubemoor.csi.nodeAffinity" (list . $cloud) | trim }}
      {{- nindent 6 . }}
      {{- end }}
      containers:
        - name: driver
          image: {{ include "kubemoor.image" (list . $image) }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [kubemoor]
          args:
            - csi
            - node
            - --csi-address=unix:///csi/csi.sock
            - --cloud-provider={{ $cloud }}
            - --node-id=$(NODE_NAME)
            - {{ printf "--kubelet-registration-path=%s/csi.sock" $socketDir | quote }}
            - --health-address=:9808
            {{- range $node.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if eq $cloud "hcloud" }}
            {{- include "kubemoor.variables" (list (dict "ENABLE_METRICS" false) (pick .Values.env "ENABLE_PROVIDED_BY_TOPOLOGY")) | trim | nindent 12 }}
            {{- end }}
          readinessProbe:
            httpGet: {port: 9808, path: /readyz}
            periodSeconds: 5
          {{- include "kubemoor.csi.probe" . | nindent 10 }}
          {{- include "kubemoor.given" (pick $node "resources") | trim | nindent 10 }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
            # For the locks of cryptsetup and the cache of blkid.
            - {name: run, mountPath: /run}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # With a wrong kubeletDir the pod must not start, or it would mount where the kubelet does not look.
        - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: Directory}}
        - {name: registration, hostPath: {path: {{ print $kubelet "/plugins_registry" | quote }}, type: Directory}}
        - {name: socket, hostPath: {path: {{ quote $socketDir }}, type: DirectoryOrCreate}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: run, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {medium: Memory}}
{{- end }}
{{- end }}
