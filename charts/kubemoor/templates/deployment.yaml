{{- include "kubemoor.check" . -}}
{{- $controller := list . "controller" }}
{{- $room := include "kubemoor.room" . | int }}
{{- $replicas := eq (toString .Values.replicas) "auto" | ternary (eq $room 1 | ternary 1 2) (int .Values.replicas) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubemoor.metadata" $controller | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      # A new pod needs the old one's port on the Node, so the old one goes first.
      maxSurge: 0
      # A replica that is known to have no Node would use up the allowance, and stall the update.
      maxUnavailable: {{ eq $room 0 | ternary 1 (max 1 (add1 (sub $replicas $room))) }}
  selector:
    matchLabels:
      {{- include "kubemoor.selector" $controller | nindent 6 }}
  template:
    metadata:
      {{- include "kubemoor.podMetadata" $controller | nindent 6 }}
    spec:
      serviceAccountName: {{ include "kubemoor.account" $controller }}
      # It must run before the CNI and the cluster's DNS do.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      {{- include "kubemoor.given" (dict
        "priorityClassName" .Values.priorityClassName
        "imagePullSecrets" .Values.imagePullSecrets
        "hostAliases" .Values.hostAliases
        "securityContext" .Values.podSecurityContext
        "nodeSelector" .Values.nodeSelector
        "topologySpreadConstraints" .Values.topologySpreadConstraints
        "tolerations" (concat .Values.tolerations .Values.extraTolerations)) | trim | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- include "kubemoor.preferControlPlane" . | nindent 8 }}
        # On Proxmox a zone is a host, whose failure must leave a replica to deal with it.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    {{- include "kubemoor.selector" $controller | nindent 20 }}
        {{- end }}
      containers:
        - name: kubemoor
          image: {{ include "kubemoor.image" (list . .Values.image) }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- if eq .Values.cloud "several" }}
            - --config={{ include "kubemoor.configPath" . }}
            {{- else }}
            - --cloud-provider={{ .Values.cloud }}
            {{- if ne .Values.cloud "hcloud" }}
            - --cloud-config={{ include "kubemoor.configPath" . }}
            {{- end }}
            {{- end }}
            - --leader-elect-resource-name={{ include "kubemoor.lease" . }}
            - --bind-address={{ empty (include "kubemoor.servesMetrics" .) | ternary "127.0.0.1" "0.0.0.0" }}
            - --secure-port={{ .Values.port }}
            {{- range $flag, $value := dict "master" .Values.apiServer "cluster-name" .Values.clusterName "cluster-cidr" .Values.clusterCIDR }}
            {{- with $value }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- if ne (include "kubemoor.failover" .) "taint" }}
            - --failover={{ include "kubemoor.failover" . }}
            {{- end }}
            {{- if .Values.approveKubeletCertificates }}
            - --approve-kubelet-certificates
            {{- end }}
            {{- if .Values.servers.enabled }}
            - --manage-servers
            {{- end }}
            {{- if .Values.servers.autoscaler.enabled }}
            - --autoscaler-address=0.0.0.0:{{ .Values.servers.autoscaler.port }}
            - --autoscaler-tls-dir=/var/run/autoscaler
            {{- end }}
            {{- if .Values.csi.enabled }}
            - --label-foreign-nodes
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "kubemoor.env" . }}
          env:
            {{- trim . | nindent 12 }}
          {{- end }}
          ports:
            # The scheduler keeps two pods with one host port on different Nodes.
            - {name: https, containerPort: {{ .Values.port }}, hostPort: {{ .Values.port }}, protocol: TCP}
            {{- with .Values.servers.autoscaler }}
            {{- if .enabled }}
            - {name: autoscaler, containerPort: {{ .port }}, hostPort: {{ .port }}, protocol: TCP}
            {{- end }}
            {{- end }}
          # A pod on the host's network has no address until its Node is initialised.
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: https, scheme: HTTPS, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: https, scheme: HTTPS, path: /readyz}
            timeoutSeconds: 5
            periodSeconds: 5
          # Nor does `kubectl logs` work until then, so a crash is told in the pod's status.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "kubemoor.given" (pick .Values "resources" "securityContext") | trim | nindent 10 }}
          volumeMounts:
            {{- include "kubemoor.configMounts" . | nindent 12 }}
            {{- if .Values.servers.autoscaler.enabled }}
            - {name: autoscaler, mountPath: /var/run/autoscaler, readOnly: true}
            {{- end }}
      volumes:
        {{- include "kubemoor.configVolumes" (list . "") | nindent 8 }}
        {{- if .Values.servers.autoscaler.enabled }}
        # Optional, as cert-manager cannot run before this controller has initialised the Nodes.
        - {name: autoscaler, secret: {secretName: {{ quote .Values.servers.autoscaler.tlsSecret }}, optional: true}}
        {{- end }}
{{- $budget := toString .Values.podDisruptionBudget.enabled }}
{{- if and (gt $replicas 1) (or (eq $budget "true") (and (eq $budget "auto") (ge $room $replicas))) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kubemoor.metadata" $controller | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kubemoor.selector" $controller | nindent 6 }}
{{- end }}
