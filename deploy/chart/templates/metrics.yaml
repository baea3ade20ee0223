apiVersion: v1
kind: Service
metadata:
  name: {{ include "lifecycle-manager.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "lifecycle-manager.labels" . | nindent 4 }}
spec:
  # Each replica has metrics of its own, and nothing else calls a worker.
  clusterIP: None
  selector: {{- include "lifecycle-manager.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "lifecycle-manager.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "lifecycle-manager.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "lifecycle-manager.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
