{{- $component := list . "server" }}
{{- $server := .Values.server }}
{{- $certificate := ($server.tls).existingSecret }}
{{- $external := .Values.externalDatabase }}
{{- if and .Values.postgres.enabled $external.existingSecret }}
{{- fail "externalDatabase.existingSecret is set beside the bundled Postgres: set postgres.enabled=false to use your own" }}
{{- else if not (or .Values.postgres.enabled $external.existingSecret) }}
{{- fail "postgres.enabled=false needs externalDatabase.existingSecret: a Secret that holds your database's URL" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cluster-profiler.metadata" $component | nindent 2 }}
spec:
  replicas: {{ int $server.replicas }}
  selector:
    matchLabels:
      {{- include "cluster-profiler.selector" $component | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "cluster-profiler.podLabels" $component | nindent 8 }}
      {{- with $server.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "cluster-profiler.podSpec" $component | nindent 6 }}
      {{- if not $server.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "cluster-profiler.selector" $component | nindent 20 }}
      {{- end }}
      containers:
        - name: server
          {{- include "cluster-profiler.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [profiler-server]
          {{- with $server.extraArgs }}
          args:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            - name: PROFILER_LISTEN
              value: 0.0.0.0:7070
            - name: PROFILER_RETENTION
              value: {{ quote $server.retention }}
            {{- with $server.rollupRetention }}
            - name: PROFILER_ROLLUP_RETENTION
              value: {{ quote . }}
            {{- end }}
            {{- with $server.windowRetention }}
            - name: PROFILER_WINDOW_RETENTION
              value: {{ quote . }}
            {{- end }}
            {{- with include "cluster-profiler.maxStorage" . }}
            - name: PROFILER_MAX_STORAGE
              value: {{ quote . }}
            {{- end }}
            {{- range list "ingest" "read" "admin" }}
            - name: PROFILER_{{ upper . }}_TOKEN_FILE
              value: /etc/cluster-profiler/tokens/{{ . }}
            {{- end }}
            {{- if $certificate }}
            - name: PROFILER_TLS_CERT_FILE
              value: /etc/cluster-profiler/tls/tls.crt
            - name: PROFILER_TLS_KEY_FILE
              value: /etc/cluster-profiler/tls/tls.key
            {{- end }}
            - name: PROFILER_DATABASE_WAIT
              value: 10m
            - name: PROFILER_DATABASE_URL
              {{- if .Values.postgres.enabled }}
              value: postgres://profiler@{{ include "cluster-profiler.fullname" . }}-postgres.{{ .Release.Namespace }}.svc:5432/profiles
            - name: PROFILER_DATABASE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: {{ include "cluster-profiler.postgresSecret" . | quote }}
                  key: password
              {{- else }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $external.existingSecret }}
                  key: {{ quote $external.urlKey }}
              {{- with $external.passwordKey }}
            - name: PROFILER_DATABASE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: {{ quote $external.existingSecret }}
                  key: {{ quote . }}
              {{- end }}
              {{- with $external.readUrlKey }}
            - name: PROFILER_READ_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ quote $external.existingSecret }}
                  key: {{ quote . }}
              {{- end }}
              {{- end }}
            {{- with $server.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 7070}
          {{- include "cluster-profiler.httpProbes" (list $server (include "cluster-profiler.serverScheme" .)) | nindent 10 }}
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          lifecycle:
            # Nodes go on sending requests for a moment after the pod has left the Service.
            preStop:
              sleep: {seconds: {{ min 5 (int $server.terminationGracePeriodSeconds) }}}
          {{- end }}
          resources:
            {{- toYaml $server.resources | nindent 12 }}
          securityContext:
            {{- toYaml $server.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tokens, mountPath: /etc/cluster-profiler/tokens, readOnly: true}
            {{- if $certificate }}
            - {name: tls, mountPath: /etc/cluster-profiler/tls, readOnly: true}
            {{- end }}
            {{- with $server.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: tokens
          secret:
            secretName: {{ include "cluster-profiler.tokensSecret" . | quote }}
            items:
              {{- range list "ingest" "read" "admin" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- with $certificate }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
              {{- with include "cluster-profiler.caKey" $ }}
              # For `profiler-server capture` in the pod.
              - {key: {{ quote . }}, path: ca.crt}
              {{- end }}
        {{- end }}
        {{- with $server.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
