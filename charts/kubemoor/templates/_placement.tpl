{{- /*
How many Nodes would take a controller pod. It is 0 if that is not known: `helm template` sees no
cluster, and an affinity of the user's is not evaluated.
*/ -}}
{{- define "kubemoor.room" -}}
{{- $room := 0 -}}
{{- $tolerations := concat .Values.tolerations .Values.extraTolerations -}}
{{- if not .Values.affinity -}}
{{- range $node := (lookup "v1" "Node" "" "").items -}}
  {{- $fits := true -}}
  {{- range $key, $value := $.Values.nodeSelector -}}
    {{- $fits = and $fits (hasKey $node.metadata.labels $key) (eq (get $node.metadata.labels $key) $value) -}}
  {{- end -}}
  {{- range $taint := $node.spec.taints -}}
    {{- $isTolerated := eq $taint.effect "PreferNoSchedule" -}}
    {{- range $tolerations -}}
      {{- $hasKey := or (not .key) (eq .key $taint.key) -}}
      {{- $hasValue := or (eq (.operator | default "") "Exists") (eq (.value | default "") ($taint.value | default "")) -}}
      {{- $hasEffect := or (not .effect) (eq .effect $taint.effect) -}}
      {{- $isTolerated = or $isTolerated (and $hasKey $hasValue $hasEffect) -}}
    {{- end -}}
    {{- $fits = and $fits $isTolerated -}}
  {{- end -}}
  {{- if $fits }}{{ $room = add1 $room }}{{ end -}}
{{- end -}}
{{- end -}}
{{- $room -}}
{{- end }}

{{- /* The label's value is "" on some distributions and "true" on others, and k0s may have no such Node. */ -}}
{{- define "kubemoor.preferControlPlane" -}}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      preference:
        matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
{{- end }}
