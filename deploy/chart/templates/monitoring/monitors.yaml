{{- $monitor := .Values.serviceMonitor }}
{{- if $monitor.enabled }}
{{- range $component, $kind := dict "server" "ServiceMonitor" "agent" "PodMonitor" }}
{{- $metadata := include "cluster-profiler.metadata" (list $ $component) | fromYaml }}
{{- $scheme := eq $component "server" | ternary (include "cluster-profiler.serverScheme" $) "http" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  {{- merge $metadata (dict "labels" $monitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cluster-profiler.selector" (list $ $component) | nindent 6 }}
  {{ eq $kind "PodMonitor" | ternary "podMetricsEndpoints" "endpoints" }}:
    - port: {{ $scheme }}
      {{- if eq $scheme "https" }}
      scheme: https
      tlsConfig:
        # Prometheus dials each pod's address, which is in no certificate.
        serverName: {{ include "cluster-profiler.serverHost" $ }}
        {{- with include "cluster-profiler.caKey" $ }}
        ca:
          secret: {name: {{ quote $.Values.server.tls.existingSecret }}, key: {{ quote . }}}
        {{- end }}
      {{- end }}
      path: /metrics
      interval: {{ quote $monitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- end }}
