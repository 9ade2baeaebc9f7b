{{- $service := .Values.server.service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "cluster-profiler.metadata" (list . "server") | nindent 2 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "cluster-profiler.selector" (list . "server") | nindent 4 }}
  ports:
    - name: {{ include "cluster-profiler.serverScheme" . }}
      port: {{ int $service.port }}
      targetPort: http
      {{- with $service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
