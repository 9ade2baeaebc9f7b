# Rendered from ../chart by `cargo xtask manifests`. Change it with kustomize, or change the chart.
---
# Source: cluster-profiler/templates/server/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cluster-profiler-server
  namespace: "cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: server
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  # No server is ready while the database is down, and that must not keep a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: cluster-profiler
      app.kubernetes.io/instance: "cluster-profiler"
      app.kubernetes.io/component: server

---
# Source: cluster-profiler/templates/agent/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cluster-profiler-agent
  namespace: "cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
---
# Source: cluster-profiler/templates/agent/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "cluster-profiler-agent:cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
# Source: cluster-profiler/templates/agent/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "cluster-profiler-agent:cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "cluster-profiler-agent:cluster-profiler"
subjects:
  - kind: ServiceAccount
    name: cluster-profiler-agent
    namespace: "cluster-profiler"

---
# Source: cluster-profiler/templates/postgres/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: cluster-profiler-postgres
  namespace: "cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: postgres
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: postgres
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}

---
# Source: cluster-profiler/templates/server/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: cluster-profiler-server
  namespace: "cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: server
    app.kubernetes.io/version: "0.1.0"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: server
  ports:
    - name: http
      port: 7070
      targetPort: http

---
# Source: cluster-profiler/templates/agent/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cluster-profiler-agent
  namespace: "cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cluster-profiler
      app.kubernetes.io/instance: "cluster-profiler"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # An agent is not ready until the one before it has let go of the state folder.
      maxSurge: 0
      maxUnavailable: "10%"
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: cluster-profiler
        app.kubernetes.io/name: cluster-profiler
    spec:
      serviceAccountName: cluster-profiler-agent
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: liqo.io/type
                operator: NotIn
                values:
                - virtual-node
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - operator: Exists
      containers:
        - name: agent
          image: "localhost/cluster-profiler:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [profiler-agent, run]
          env:
            - name: PROFILER_SERVER
              value: http://cluster-profiler-server.cluster-profiler.svc:7070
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
              value: "49"
            - name: PROFILER_WINDOW
              value: "10s"
            - name: PROFILER_CPU_BUDGET
              value: "2%"
            - name: PROFILER_ALLOCATION_BUDGET
              value: "0.1%"
          ports:
            - {name: http, containerPort: 7071}
          livenessProbe:
            failureThreshold: 9
            httpGet:
              path: /healthz
              port: http
              scheme: HTTP
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            failureThreshold: 6
            httpGet:
              path: /readyz
              port: http
              scheme: HTTP
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            appArmorProfile:
              type: Unconfined
            capabilities:
              add:
              - SYS_ADMIN
              - PERFMON
              - SYS_PTRACE
              - DAC_READ_SEARCH
              - SYSLOG
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsUser: 0
            seLinuxOptions:
              type: spc_t
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/cluster-profiler/agent}
            - {name: tokens, mountPath: /etc/cluster-profiler/tokens, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          hostPath:
            path: "/var/lib/cluster-profiler/agents/cluster-profiler/cluster-profiler"
            type: DirectoryOrCreate
        - name: tokens
          secret:
            secretName: "cluster-profiler-tokens"
            items:
              - {key: ingest, path: ingest}
        - name: tmp
          emptyDir: {}

---
# Source: cluster-profiler/templates/server/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cluster-profiler-server
  namespace: "cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: server
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: cluster-profiler
      app.kubernetes.io/instance: "cluster-profiler"
      app.kubernetes.io/component: server
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: server
        app.kubernetes.io/instance: cluster-profiler
        app.kubernetes.io/name: cluster-profiler
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: cluster-profiler
                    app.kubernetes.io/instance: "cluster-profiler"
                    app.kubernetes.io/component: server
      containers:
        - name: server
          image: "localhost/cluster-profiler:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [profiler-server]
          env:
            - name: PROFILER_LISTEN
              value: 0.0.0.0:7070
            - name: PROFILER_RETENTION
              value: "30d"
            - name: PROFILER_ROLLUP_RETENTION
              value: "7d"
            - name: PROFILER_WINDOW_RETENTION
              value: "24h"
            - name: PROFILER_MAX_STORAGE
              value: "12GiB"
            - name: PROFILER_INGEST_TOKEN_FILE
              value: /etc/cluster-profiler/tokens/ingest
            - name: PROFILER_READ_TOKEN_FILE
              value: /etc/cluster-profiler/tokens/read
            - name: PROFILER_ADMIN_TOKEN_FILE
              value: /etc/cluster-profiler/tokens/admin
            - name: PROFILER_DATABASE_WAIT
              value: 10m
            - name: PROFILER_DATABASE_URL
              value: postgres://profiler@cluster-profiler-postgres.cluster-profiler.svc:5432/profiles
            - name: PROFILER_DATABASE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: "cluster-profiler-postgres"
                  key: password
          ports:
            - {name: http, containerPort: 7070}
          livenessProbe:
            failureThreshold: 9
            httpGet:
              path: /healthz
              port: http
              scheme: HTTP
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            failureThreshold: 3
            httpGet:
              path: /readyz
              port: http
              scheme: HTTP
            periodSeconds: 5
            timeoutSeconds: 10
          lifecycle:
            # Nodes go on sending requests for a moment after the pod has left the Service.
            preStop:
              sleep: {seconds: 5}
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tokens, mountPath: /etc/cluster-profiler/tokens, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: "cluster-profiler-tokens"
            items:
              - {key: ingest, path: ingest}
              - {key: read, path: read}
              - {key: admin, path: admin}

---
# Source: cluster-profiler/templates/postgres/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cluster-profiler-postgres
  namespace: "cluster-profiler"
  labels:
    app.kubernetes.io/name: cluster-profiler
    app.kubernetes.io/instance: "cluster-profiler"
    app.kubernetes.io/component: postgres
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  serviceName: cluster-profiler-postgres
  # In order, a pod that a wrong setting keeps from becoming ready would never be replaced.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: cluster-profiler
      app.kubernetes.io/instance: "cluster-profiler"
      app.kubernetes.io/component: postgres
  template:
    metadata:
      labels:
        app.kubernetes.io/component: postgres
        app.kubernetes.io/instance: cluster-profiler
        app.kubernetes.io/name: cluster-profiler
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 999
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postgres
          image: "docker.io/library/postgres:17-trixie"
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              # Starts the bundled Postgres, with the settings given as arguments.
              # The image must have a shell and its usual tools, Postgres's programs on PATH, the pod's user in
              # /etc/passwd, and SIGINT as its stop signal.
              set -eu
              
              # Takes -D FOLDER and settings. Runs the statements on its input, one a line, while no client can connect.
              run_sql() {
                  postgres --single "$$@" -c exit_on_error=on -c log_min_error_statement=panic \
                      -c log_statement=none -c log_min_duration_statement=-1 postgres >/dev/null
              }
              
              # The database appears whole or not at all.
              if [ ! -e "$$PGDATA" ]; then
                  new=$$PGDATA.new
                  rm -rf "$$new"
                  initdb --pgdata "$$new" --username postgres --encoding UTF8 --locale C --data-checksums \
                      --auth-local peer --auth-host scram-sha-256 --no-instructions
                  echo 'host profiles profiler all scram-sha-256' >>"$$new/pg_hba.conf"
                  run_sql -D "$$new" "$$@" <<SQL
              CREATE ROLE profiler LOGIN
              CREATE DATABASE profiles OWNER profiler
              SQL
                  mv "$$new" "$$PGDATA"
              fi
              
              # Some volumes are made writable for the group when they are mounted, which Postgres refuses.
              chmod 0700 "$$PGDATA"
              
              # The Secret decides, so that a new password works with an old volume. In hexadecimal any text is safe in SQL.
              password=$$(printf %s "$$PROFILER_DATABASE_PASSWORD" | od -An -v -tx1 | tr -d ' \n')
              unset PROFILER_DATABASE_PASSWORD
              run_sql -D "$$PGDATA" "$$@" <<SQL
              DO 'BEGIN EXECUTE format(''ALTER ROLE profiler PASSWORD %L'', convert_from(decode(''$$password'', ''hex''), ''UTF8'')); END'
              SQL
              
              exec postgres -c 'listen_addresses=*' -c "unix_socket_directories=$$PGHOST" "$$@"
            - start-postgres
          args:
            - "--max_connections=200"
            - "--shared_buffers=256MB"
          env:
            # Below the volume's root, which may hold lost+found and belong to root.
            - name: PGDATA
              value: /var/lib/postgresql/data/postgres
            - name: PGHOST
              value: /run/postgresql
            - name: PROFILER_DATABASE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: "cluster-profiler-postgres"
                  key: password
          ports:
            - {name: postgres, containerPort: 5432}
          # It listens only once it has recovered. A liveness probe could end a long recovery again and again.
          readinessProbe:
            failureThreshold: 6
            periodSeconds: 5
            tcpSocket:
              port: postgres
            timeoutSeconds: 5
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 250m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /run/postgresql}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: socket
          emptyDir: {}
        # Parallel queries outgrow the 64 MiB that a container gets.
        - name: shared-memory
          emptyDir: {medium: Memory}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: "20Gi"
