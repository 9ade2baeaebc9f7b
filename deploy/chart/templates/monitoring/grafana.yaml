{{- /* Helm reads no file outside the chart, so files/grafana/ holds copies of those in deploy/grafana/. */}}
{{- $namespace := .Values.grafana.namespace | default .Release.Namespace }}
{{- range $part := list "dashboards" "datasource" }}
{{- $values := get $.Values.grafana $part }}
{{- if $values.enabled }}
{{- $metadata := include "cluster-profiler.metadata" (list $ (print "grafana-" $part)) | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (dict "namespace" $namespace) $metadata (pick $values "labels" "annotations") | toYaml | nindent 2 }}
{{- /* A sidecar puts the files of all ConfigMaps in one folder, so their names must be this chart's own. */}}
data:
  {{- if eq $part "dashboards" }}
  {{- range $path, $_ := $.Files.Glob "files/grafana/*.json" }}
  cluster-profiler-{{ base $path }}: |
    {{- $.Files.Get $path | trim | nindent 4 }}
  {{- end }}
  {{- else }}
  {{- $file := $.Files.Get "files/grafana/datasource.yaml" | replace "$PROFILER_SERVER" (include "cluster-profiler.serverUrl" $) }}
  {{- if include "cluster-profiler.caKey" $ }}
  {{- $file = replace " secureJsonData:" " secureJsonData:\n      tlsCACert: $PROFILER_CA" $file }}
  {{- $file = replace " jsonData:" " jsonData:\n      tlsAuthWithCACert: true" $file }}
  {{- end }}
  cluster-profiler.yaml: |
    {{- $file | trim | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
