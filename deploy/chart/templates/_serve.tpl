{{- define "lifecycle-manager.args" -}}
- serve
- --queue-name={{ .Values.queueName }}
- --region={{ .Values.region }}
{{- with .Values.clusterName }}
- --cluster-name={{ . }}
{{- end }}
- --listen=:8080
- --with-surge={{ .Values.surge.enabled }}
- --config=/etc/lifecycle-manager/config/{{ include "lifecycle-manager.configFile" . }}
- {{ print "--temporal-namespace=" .Values.temporal.namespace | quote }}
{{- if .Values.temporalServer.enabled }}
- --temporal-address={{ include "lifecycle-manager.temporalName" . }}.{{ .Release.Namespace }}.svc:7233
- --evict-last={{ .Release.Namespace }}:app.kubernetes.io/name=lifecycle-manager-temporal
{{- /* A flag replaces the file's whole list. */}}
{{- range .Values.config.evictLast }}
- {{ print "--evict-last=" . | quote }}
{{- end }}
{{- else }}
- {{ print "--temporal-address=" .Values.temporal.address | quote }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{- define "lifecycle-manager.env" -}}
{{- with .Values.temporal }}
{{- $tls := or .tls.enabled .tls.clientSecretName .tls.caSecretName .tls.serverName .apiKey.secretName }}
{{- if and $.Values.temporalServer.enabled (or .address $tls) }}
{{- fail "temporalServer.enabled leaves no use for temporal.address, temporal.tls or temporal.apiKey; unset one side" }}
{{- else if not (or $.Values.temporalServer.enabled .address) }}
{{- fail "set temporal.address to your Temporal's HOST:PORT, or temporalServer.enabled=true to run one in a pod" }}
{{- end }}
{{- if $tls }}
- {name: TEMPORAL_TLS, value: "true"}
{{- end }}
{{- if .apiKey.secretName }}
- name: TEMPORAL_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote .apiKey.secretName }}, key: {{ quote .apiKey.key }}}
{{- end }}
{{- if .tls.clientSecretName }}
- {name: TEMPORAL_TLS_CLIENT_CERT_PATH, value: /etc/lifecycle-manager/temporal-client/tls.crt}
- {name: TEMPORAL_TLS_CLIENT_KEY_PATH, value: /etc/lifecycle-manager/temporal-client/tls.key}
{{- end }}
{{- if .tls.caSecretName }}
- {name: TEMPORAL_TLS_SERVER_CA_CERT_PATH, value: /etc/lifecycle-manager/temporal-ca/ca.crt}
{{- end }}
{{- with .tls.serverName }}
- {name: TEMPORAL_TLS_SERVER_NAME, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}
