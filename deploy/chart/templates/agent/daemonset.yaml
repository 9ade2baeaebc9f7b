{{- $component := list . "agent" }}
{{- $name := include "cluster-profiler.fullname" . }}
{{- $agent := .Values.agent }}
{{- $profiling := .Values.profiling }}
{{- $caKey := include "cluster-profiler.caKey" . }}
{{- $annotations := deepCopy ($agent.podAnnotations | default dict) }}
{{- with $profiling.rules }}
{{- $_ := set $annotations "checksum/rules" (sha256sum .) }}
{{- end }}
{{- /* Before Kubernetes 1.30 an annotation chose the AppArmor profile. */}}
{{- $securityContext := $agent.securityContext | default dict }}
{{- if and $securityContext.appArmorProfile (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $profile := $securityContext.appArmorProfile }}
{{- $names := dict "Unconfined" "unconfined" "RuntimeDefault" "runtime/default" "Localhost" (print "localhost/" $profile.localhostProfile) }}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/agent" (get $names $profile.type) }}
{{- $securityContext = omit $securityContext "appArmorProfile" }}
{{- end }}
{{- $exclusions := list }}
{{- range $label, $values := $agent.excludeNodes }}
{{- if $values }}
{{- $exclusions = append $exclusions (dict "key" $label "operator" "NotIn" "values" $values) }}
{{- end }}
{{- end }}
{{- $affinity := deepCopy ($agent.affinity | default dict) }}
{{- if $exclusions }}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
{{- $terms := ($nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution | default dict).nodeSelectorTerms }}
{{- /* A node needs to match only one term, so each gets the exclusions. An empty term matches none, and stays so. */}}
{{- range $term := $terms }}
{{- if or $term.matchExpressions $term.matchFields }}
{{- $_ := set $term "matchExpressions" (concat ($term.matchExpressions | default list) $exclusions) }}
{{- end }}
{{- end }}
{{- $terms = $terms | default (list (dict "matchExpressions" $exclusions)) }}
{{- $_ := set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- $_ = set $affinity "nodeAffinity" $nodeAffinity }}
{{- end }}
{{- $podValues := dict "agent" (set (deepCopy $agent) "affinity" $affinity) "imagePullSecrets" .Values.imagePullSecrets -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "cluster-profiler.metadata" $component | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cluster-profiler.selector" $component | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # An agent is not ready until the one before it has let go of the state folder.
      maxSurge: 0
      maxUnavailable: {{ toJson $agent.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "cluster-profiler.podLabels" $component | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}-agent
      hostPID: true
      {{- include "cluster-profiler.podSpec" (list (dict "Values" $podValues) "agent") | nindent 6 }}
      containers:
        - name: agent
          {{- include "cluster-profiler.image" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [profiler-agent, run]
          {{- if or $profiling.labels $agent.extraArgs }}
          args:
            {{- range $label, $value := $profiling.labels }}
            - {{ include "cluster-profiler.literal" (printf "--label=%s=%s" $label $value) }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- end }}
          env:
            - name: PROFILER_SERVER
              value: {{ include "cluster-profiler.serverUrl" . }}
            {{- if $caKey }}
            - name: PROFILER_CA_FILE
              value: /etc/cluster-profiler/tls/ca.crt
            {{- end }}
            - name: PROFILER_TOKEN_FILE
              value: /etc/cluster-profiler/tokens/ingest
            - name: PROFILER_KUBERNETES
              value: "true"
            - name: PROFILER_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: PROFILER_LISTEN
              value: 0.0.0.0:7071
            - name: PROFILER_STATE_DIR
              value: /var/lib/cluster-profiler/agent
            - name: PROFILER_FREQUENCY
              value: {{ int $profiling.frequency | quote }}
            - name: PROFILER_WINDOW
              value: {{ quote $profiling.window }}
            {{- with $profiling.cpuBudget }}
            - name: PROFILER_CPU_BUDGET
              value: {{ quote . }}
            {{- end }}
            {{- with $profiling.allocationBudget }}
            - name: PROFILER_ALLOCATION_BUDGET
              value: {{ quote . }}
            {{- end }}
            {{- with $profiling.namespaces }}
            - name: PROFILER_NAMESPACE
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with $profiling.excludeNamespaces }}
            - name: PROFILER_EXCLUDE_NAMESPACE
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with $profiling.unknownPods }}
            - name: PROFILER_UNKNOWN_PODS
              value: {{ . }}
            {{- end }}
            {{- if kindIs "slice" $profiling.podLabels }}
            - name: PROFILER_POD_LABEL
              value: {{ join "," $profiling.podLabels | quote }}
            {{- end }}
            {{- if $profiling.rules }}
            - name: PROFILER_RULES
              value: /etc/cluster-profiler/rules/rules.toml
            {{- end }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 7071}
          {{- include "cluster-profiler.httpProbes" (list $agent "http") | nindent 10 }}
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            {{- toYaml $securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/cluster-profiler/agent}
            - {name: tokens, mountPath: /etc/cluster-profiler/tokens, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $caKey }}
            - {name: tls, mountPath: /etc/cluster-profiler/tls, readOnly: true}
            {{- end }}
            {{- if $profiling.rules }}
            - {name: rules, mountPath: /etc/cluster-profiler/rules, readOnly: true}
            {{- end }}
            {{- with $agent.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          hostPath:
            path: {{ $agent.stateDir | default (printf "/var/lib/cluster-profiler/agents/%s/%s" .Release.Namespace $name) | toJson }}
            type: DirectoryOrCreate
        - name: tokens
          secret:
            secretName: {{ include "cluster-profiler.tokensSecret" . | quote }}
            items:
              - {key: ingest, path: ingest}
        - name: tmp
          emptyDir: {}
        {{- if $caKey }}
        - name: tls
          secret:
            secretName: {{ quote .Values.server.tls.existingSecret }}
            items:
              - {key: {{ quote $caKey }}, path: ca.crt}
        {{- end }}
        {{- if $profiling.rules }}
        - name: rules
          configMap:
            name: {{ $name }}-agent
        {{- end }}
        {{- with $agent.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
