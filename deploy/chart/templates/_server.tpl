{{/* "http" or "https". It also names the Service's port, as meshes and some Ingress controllers go by that. */}}
{{- define "cluster-profiler.serverScheme" -}}
{{- empty (.Values.server.tls).existingSecret | ternary "http" "https" -}}
{{- end -}}

{{/* The name that a certificate needs. */}}
{{- define "cluster-profiler.serverHost" -}}
{{- include "cluster-profiler.fullname" . }}-server.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "cluster-profiler.serverUrl" -}}
{{- include "cluster-profiler.serverScheme" . }}://{{ include "cluster-profiler.serverHost" . }}:{{ int .Values.server.service.port }}
{{- end -}}

{{/* The key of the private authority in the certificate's Secret, or nothing. */}}
{{- define "cluster-profiler.caKey" -}}
{{- if (.Values.server.tls).existingSecret }}{{ .Values.server.tls.caKey | default "" }}{{ end -}}
{{- end -}}

{{/* The value of --max-storage, or nothing. The rest of the bundled volume is for Postgres's log, and for what comes
between two checks. */}}
{{- define "cluster-profiler.maxStorage" -}}
{{- $volume := .Values.postgres.persistence -}}
{{- if .Values.server.maxStorage -}}
{{- if ne .Values.server.maxStorage "none" }}{{ .Values.server.maxStorage }}{{ end -}}
{{- else if and .Values.postgres.enabled $volume.enabled -}}
{{- $unit := regexFind "[MGT]i?$" $volume.size -}}
{{- mulf 0.6 (trimSuffix $unit $volume.size) }}{{ $unit }}B
{{- end -}}
{{- end -}}
