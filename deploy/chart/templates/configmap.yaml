{{- $name := include "lifecycle-manager.name" . }}
{{- $files := dict (include "lifecycle-manager.configFile" .) (include "lifecycle-manager.config" .) }}
{{- /*
Files that running releases use are kept. When a mistake in `config` stalls a rollout, an old replica that is
evicted must come back with its own file, or draining the nodes would replace good replicas with broken ones.
*/}}
{{- $present := dig "data" dict (lookup "v1" "ConfigMap" .Release.Namespace $name) }}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items }}
{{- $file := dig "spec" "template" "metadata" "annotations" "lifecycle-manager/config-file" "" . }}
{{- if and .spec.replicas (hasKey $present $file) }}
{{- $_ := set $files $file (get $present $file) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "lifecycle-manager.labels" . | nindent 4 }}
data: {{- toYaml $files | nindent 2 }}
