{{/* Takes (list IMAGE DEFAULT_TAG). */}}
{{- define "cluster-profiler.image" -}}
{{- $image := first . -}}
{{- $tag := include "cluster-profiler.scalar" ($image.tag | default (last .)) -}}
{{- $version := empty $image.digest | ternary (printf ":%s" $tag) (print "@" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end -}}

{{/* A value as text. Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "cluster-profiler.scalar" -}}
{{- kindIs "string" . | ternary . (toJson .) -}}
{{- end -}}

{{/* Text for an argument or a variable, in which Kubernetes would otherwise expand $(NAME). */}}
{{- define "cluster-profiler.literal" -}}
{{- . | replace "$" "$$" | toJson -}}
{{- end -}}

{{/* Takes (list ROOT COMPONENT). A user's label cannot take a pod out of its selector. */}}
{{- define "cluster-profiler.podLabels" -}}
{{- $own := include "cluster-profiler.selector" . | fromYaml -}}
{{- (get (first .).Values (last .)).podLabels | default dict | merge $own | toYaml -}}
{{- end -}}

{{/* Takes (list ROOT COMPONENT). What all three pod specs have in common. */}}
{{- define "cluster-profiler.podSpec" -}}
{{- $values := get (first .).Values (last .) -}}
{{/* Services would otherwise show up as variables, and some of those could be read as flags. */ -}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
{{- $fields := pick $values "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{- $_ := set $fields "securityContext" $values.podSecurityContext }}
{{- $_ = set $fields "imagePullSecrets" (first .).Values.imagePullSecrets }}
{{- range $name, $value := $fields }}
{{- if $value }}
{{ dict $name $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list VALUES SCHEME), with a component's values. The kubelet checks no certificate. */}}
{{- define "cluster-profiler.httpProbes" -}}
{{- $values := first . -}}
{{- $get := dict "port" "http" "scheme" (upper (last .)) -}}
livenessProbe:
  {{- merge (dict "httpGet" (merge (dict "path" "/healthz") $get)) ($values.livenessProbe | default dict) | toYaml | nindent 2 }}
readinessProbe:
  {{- merge (dict "httpGet" (merge (dict "path" "/readyz") $get)) ($values.readinessProbe | default dict) | toYaml | nindent 2 }}
{{- end -}}
