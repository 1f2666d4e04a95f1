{{- if .Values.servers.autoscaler.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kubemoor.metadata" (list . "autoscaler") | nindent 2 }}
spec:
  # Each replica serves the autoscaler, whether or not it is the leader.
  selector:
    {{- include "kubemoor.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.servers.autoscaler.port }}, targetPort: autoscaler}
{{- end }}
