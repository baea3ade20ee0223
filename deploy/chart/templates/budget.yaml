apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "lifecycle-manager.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "lifecycle-manager.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica that crashes must not hold its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lifecycle-manager.selector" . | nindent 6 }}
