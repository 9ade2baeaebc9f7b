# The start of every object's name. Default: the release's name, with "-cluster-profiler" unless it holds that.
fullnameOverride: ""

# One image holds both programs. None is published: build it, then push it or import it on every node.
image:
  # The name that `cargo xtask image` gives it.
  repository: localhost/cluster-profiler
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For all three kinds of pod: [{name: my-registry}]
imagePullSecrets: []

# What the agents profile, and how they label it.
profiling:
  # On-CPU samples a second on each CPU.
  frequency: 49
  # The time that a batch covers.
  window: 10s
  # The share of a node's CPU time above which its agent takes fewer samples. "100%" turns that off.
  cpuBudget: 2%
  # The share of a node's CPU time for finding where JVMs allocate. With "0%" they have only totals.
  allocationBudget: 0.1%
  # Only the pods of these namespaces, and none of the node's own processes.
  namespaces: []
  excludeNamespaces: []
  # A pod that the API server has not told of: hold (on the node, until it is known), skip, or profile (send it,
  # though it may have opted out). Default: skip with a namespace filter, else hold.
  unknownPods: ""
  # The keys of the pod labels that profiles carry. A list replaces the agent's own, and [] gives none.
  podLabels: null
  # Labels for every profile: {cluster: production}
  labels: {}
  # Rules that turn thread names into labels, in TOML.
  rules: ""

tokens:
  # A Secret with the keys ingest, read and admin. Without it the chart makes one, and keeps it over upgrades.
  # Set it wherever the chart is rendered without a cluster, as by `helm template` or Argo CD.
  existingSecret: ""

rbac:
  # The ClusterRole that lets the agents get, list and watch pods, and its binding.
  create: true

agent:
  # The node's folder for unsent batches. Default: /var/lib/cluster-profiler/agents/NAMESPACE/NAME
  stateDir: ""
  # How many nodes go without an agent at once during an upgrade.
  maxUnavailable: 10%
  # It needs some 15 s to close its window and send it.
  terminationGracePeriodSeconds: 60
  # No CPU limit: a throttled agent loses samples.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podSecurityContext:
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    # Kubernetes gives added capabilities only to root.
    runAsUser: 0
    runAsGroup: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
      # The seccomp profile of CRI-O 1.31 to 1.35.0 allows perf events only with both of the first two.
      # Where kernel.perf_event_paranoid is 2 or less, BPF and CHECKPOINT_RESTORE can replace SYS_ADMIN, but not on
      # CRI-O before 1.35.1.
      add: [SYS_ADMIN, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG]
    # The runtimes' default profiles forbid reading processes that have another profile, or none.
    appArmorProfile: {type: Unconfined}
    # The default type, container_t, may not read other containers. Nodes without SELinux ignore this.
    seLinuxOptions: {type: spc_t}
  livenessProbe: {periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 9}
  readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 6}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  # Nodes with one of these labels' values get no agent, whatever the affinity. [] turns an entry off.
  # These have no kernel that an agent could run on, and their taints do not keep it away.
  excludeNodes:
    eks.amazonaws.com/compute-type: [fargate]
    type: [virtual-kubelet]
    liqo.io/type: [virtual-node]
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # Flags win over what the chart sets: [--spool-size=1GiB]
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

server:
  replicas: 2
  # How long samples are kept: as sums over an hour, as sums over five minutes, and as single windows.
  retention: 30d
  rollupRetention: 7d
  windowRetention: 24h
  # The size of the database beyond which the oldest samples go early, such as 500GiB, or "none".
  # Default: 60% of postgres.persistence.size, and none for your own Postgres.
  maxStorage: ""
  tls:
    # A Secret with the keys tls.crt and tls.key, for the name NAME-server.NAMESPACE.svc. With it the servers speak
    # only HTTPS. A renewed certificate needs no restart.
    existingSecret: ""
    # Its key with the authority that agents and Prometheus trust. With "" they trust the public ones.
    caKey: ca.crt
  service:
    type: ClusterIP
    port: 7070
    # For the types NodePort and LoadBalancer. Default: any free one.
    nodePort: null
    annotations: {}
  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1
  terminationGracePeriodSeconds: 30
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  livenessProbe: {periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 9}
  readinessProbe: {periodSeconds: 5, timeoutSeconds: 10, failureThreshold: 3}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  # Default: the replicas prefer different nodes.
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # Flags win over what the chart sets: [--query-timeout=1m]
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# One Postgres, without replicas or backups.
postgres:
  enabled: true
  # The chart starts Postgres with files/start-postgres.sh, which says what an image must hold.
  # A volume works only with the major version that made it.
  image:
    repository: docker.io/library/postgres
    tag: 17-trixie
    digest: ""
    pullPolicy: IfNotPresent
  # A Secret with the key password. Without it the chart makes one, as for the tokens.
  existingSecret: ""
  # Kubernetes refuses to change these after the install.
  persistence:
    # Without it, the profiles go with the pod.
    enabled: true
    size: 20Gi
    # Default: the cluster's default class. "" takes only a volume without a class.
    storageClass: null
  # Postgres's own settings. A server opens up to 32 connections, and an upgrade runs one server more.
  parameters:
    max_connections: 200
    shared_buffers: 256MB
  terminationGracePeriodSeconds: 120
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  # 999 is the image's user postgres.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 6}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

# Your own Postgres, with postgres.enabled=false.
externalDatabase:
  existingSecret: ""
  # The key that holds postgres://USER:PASSWORD@HOST:PORT/DATABASE
  urlKey: url
  # The key that holds the password, if the URL does not.
  passwordKey: ""
  # The key that holds the URL of a streaming replica, which then answers all queries.
  readUrlKey: ""

ingress:
  enabled: false
  className: ""
  # The server takes the whole of this host.
  host: ""
  # A Secret with the host's certificate. Without TLS, tokens cross the network in the clear.
  tlsSecret: ""
  annotations: {}

# For the Prometheus Operator: a ServiceMonitor for the servers, and a PodMonitor for the agents.
serviceMonitor:
  enabled: false
  interval: 30s
  # Those that your Prometheus selects by.
  labels: {}

# The alert rules of files/alerts.yaml.
prometheusRule:
  enabled: false
  labels: {}

# ConfigMaps for the sidecars of Grafana's chart. The labels are those that the sidecars select by.
grafana:
  # Where the ConfigMaps go, if the sidecars do not search the release's namespace.
  namespace: ""
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
  # It holds no token: give Grafana a read token in its variable PROFILER_READ_TOKEN.
  # With server.tls, also give it the authority's certificate in PROFILER_CA.
  datasource:
    enabled: false
    labels: {grafana_datasource: "1"}
    annotations: {}
