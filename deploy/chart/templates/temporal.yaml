{{- if .Values.temporalServer.enabled }}
{{- $name := include "lifecycle-manager.temporalName" . }}
{{- $server := .Values.temporalServer }}
# It has no disruption budget: with one pod, a budget would hold its node until the hook's ceiling.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "lifecycle-manager.temporalSelector" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "lifecycle-manager.temporalSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "lifecycle-manager.temporalSelector" . | nindent 8 }}
    spec:
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "lifecycle-manager.podSecurity" 1000 | nindent 8 }}
      {{- range $field, $value := merge (pick $server "nodeSelector" "tolerations") (pick .Values "imagePullSecrets") }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: temporal
          image: {{ quote $server.image }}
          args:
            - server
            - start-dev
            - --db-filename=/data/temporal.db
            - {{ print "--namespace=" .Values.temporal.namespace | quote }}
            - --ip=0.0.0.0
            - --port=7233
            # The UI has no login, so it is reached only by `kubectl port-forward`.
            - --ui-ip=127.0.0.1
            - --ui-port=8233
            - --dynamic-config-value=frontend.enableServerVersionCheck=false
          ports:
            - {name: grpc, containerPort: 7233}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: grpc}
            initialDelaySeconds: 60
          resources: {{- toYaml $server.resources | nindent 12 }}
          securityContext: {{- include "lifecycle-manager.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $server.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $server.storage.size }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "lifecycle-manager.temporalSelector" . | nindent 4 }}
spec:
  selector: {{- include "lifecycle-manager.temporalSelector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7233, targetPort: grpc}
---
# The server authenticates nobody, and whoever reaches it can steer a drain.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "lifecycle-manager.temporalSelector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "lifecycle-manager.temporalSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "lifecycle-manager.selector" . | nindent 14 }}
      ports:
        - port: 7233
{{- end }}
