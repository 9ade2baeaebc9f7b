# Alerts on Cluster Profiler's own health. They name no scrape job, so they work under any.
# docs/monitoring.md explains them, and profiler-e2e/tests/deploy/alerts.test.yaml tests them.
groups:
  - name: cluster-profiler-agent
    rules:
      # A target is known as an agent by what it served before. One that was removed has no `up`.
      - alert: ProfilerAgentDown
        expr: up == 0 and on (job, instance) last_over_time(profiler_agent_windows_total[1d])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent does not answer.
          description: "{{ $labels.instance }} cannot be scraped, so its node may have no profiles. Read its log."

      - alert: ProfilerAgentStalled
        expr: increase(profiler_agent_windows_total[10m]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent closes no windows.
          description: "{{ $labels.instance }} runs but profiles nothing. Its log says whether another agent holds its state folder."

      - alert: ProfilerAgentTokenRefused
        expr: increase(profiler_agent_batches_total{result="denied"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The server does not take an agent's token.
          description: "{{ $labels.instance }} gets 401 or 403, and keeps its batches. Give it one of the server's ingest tokens."

      - alert: ProfilerAgentCannotDeliver
        expr: |
          profiler_agent_queue_depth{queue="spool"} > 0
          unless on (job, instance) increase(profiler_agent_batches_total{result="sent"}[10m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An agent's batches do not reach the server.
          description: "{{ $labels.instance }} has {{ $value }} batches waiting, which queries do not show. Its log has the cause."

      - alert: ProfilerAgentSpoolNearlyFull
        expr: profiler_agent_spool_bytes / profiler_agent_spool_capacity_bytes > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An agent is about to drop its oldest batches.
          description: "The spool of {{ $labels.instance }} is {{ $value | humanizePercentage }} full. Mend the delivery, or raise --spool-size."

      - alert: ProfilerAgentLosesBatches
        expr: increase(profiler_agent_batches_total{result=~"dropped|refused|damaged|missing|expired"}[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Whole windows of profiles are lost.
          description: "Batches of {{ $labels.instance }} were {{ $labels.result }}, so its node's totals have gaps. Its log has the cause."

      - alert: ProfilerAgentStateFolderFails
        expr: increase(profiler_agent_state_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: An agent's unsent batches are not safe on disk.
          description: "The state folder of {{ $labels.instance }} was {{ $labels.reason }}. Check the node's disk space, and what cleans up there."

      - alert: ProfilerAgentLosesTime
        expr: increase(profiler_agent_lost_total{reason=~"reading_ring_full|thread_memory"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Some threads' time is missing from the totals.
          description: "{{ $labels.instance }} reports {{ $labels.reason }}. Raise --ring-size for a full ring, or else the agent's memory limit."

      # A cycle of timed attempts ends by itself. One window may miss a thread that is trying again.
      - alert: ProfilerFoundDeadlock
        expr: quantile_over_time(0.5, profiler_agent_deadlocks[3m]) >= 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A profiled program is deadlocked.
          description: "Threads that {{ $labels.instance }} profiles wait for each other's locks. GET /api/v1/deadlocks has their pod, names and stacks."

      - alert: ProfilerAgentDropsSamples
        expr: |
          sum without (reason) (rate(profiler_agent_lost_total{reason="ring_full"}[5m]))
          > 0.05 * sum without (type) (rate(profiler_agent_samples_total[5m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: An agent cannot keep up with its samples.
          description: "{{ $labels.instance }} drops more than 1 sample for every 20 that it reads. Totals hold, but shares are rougher. Give it more CPU, or raise --ring-size."

      # A node with hardly any stacks says little.
      - alert: ProfilerAgentStacksTruncated
        expr: |
          sum without (end) (rate(profiler_agent_stacks_total{end="whole"}[10m]))
          / (sum without (end) (rate(profiler_agent_stacks_total[10m])) > 1) < 0.8
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Many stacks stop before their root.
          description: "Only {{ $value | humanizePercentage }} of the stacks of {{ $labels.instance }} are whole. The label `end` of profiler_agent_stacks_total says why."

      - alert: ProfilerAgentNamingBehind
        expr: profiler_agent_queue_depth{queue="naming"} > 6
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent's profiles arrive late.
          description: "{{ $value }} windows of {{ $labels.instance }} wait for their function names. Give it more CPU, and check its debuginfod server."

      # 410 only says that a watch has expired.
      - alert: ProfilerAgentCannotWatchPods
        expr: sum without (verb, status) (increase(profiler_agent_kubernetes_requests_total{status!~"200|410"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: An agent cannot learn of new pods.
          description: "The requests of {{ $labels.instance }} to the API server keep failing, so it knows neither new pods' labels nor whether they opt out. Its log has the cause."

      - alert: ProfilerAgentHasUnknownPods
        expr: profiler_agent_unknown_pods > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods run that an agent has not been told of.
          description: "{{ $labels.instance }} holds their time back, or skips them, unless --unknown-pods says otherwise. Check that its --node is the node's name."

  - name: cluster-profiler-server
    rules:
      - alert: ProfilerServerDown
        expr: up == 0 and on (job, instance) last_over_time(profiler_server_stored_samples_total[1d])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A server does not answer.
          description: "{{ $labels.instance }} cannot be scraped. Read its log."

      # A server that is not ready gets no uploads through its Service, so none is deferred.
      - alert: ProfilerServerHasNoDatabase
        expr: increase(profiler_server_failed_readiness_checks_total[5m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A server cannot reach Postgres.
          description: "{{ $labels.instance }} is not ready, and agents keep their batches. Check that Postgres is up."

      - alert: ProfilerServerCannotStore
        expr: |
          sum without (outcome) (rate(profiler_server_batches_total{outcome="deferred"}[5m]))
          / sum without (outcome) (rate(profiler_server_batches_total[5m])) > 0.1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A server turns uploads away.
          description: "{{ $labels.instance }} defers {{ $value | humanizePercentage }} of its uploads. Check that Postgres is up and has disk space."

      - alert: ProfilerServerIngestSlow
        expr: histogram_quantile(0.9, rate(profiler_server_ingest_seconds_bucket[5m])) > 5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Storing a batch takes long.
          description: "A tenth of the batches of {{ $labels.instance }} take over 5 s. Check the load on Postgres, or add servers."

      # Agents' heartbeats would outnumber the queries.
      - alert: ProfilerServerQueriesFail
        expr: |
          sum without (route, status) (rate(profiler_server_requests_total{route!~"/api/v1/batches|/api/v1/agents/.+|/ingest|/push.v1.PusherService/Push|/v1development/profiles|/opentelemetry.+|/healthz|/readyz|/metrics|unknown", status=~"5..|429"}[5m]))
          / sum without (route, status) (rate(profiler_server_requests_total{route!~"/api/v1/batches|/api/v1/agents/.+|/ingest|/push.v1.PusherService/Push|/v1development/profiles|/opentelemetry.+|/healthz|/readyz|/metrics|unknown"}[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Queries fail.
          description: "{{ $value | humanizePercentage }} of the queries to {{ $labels.instance }} fail, time out or are turned away. Their answers name the cause."

      - alert: ProfilerServerUpkeepFails
        expr: increase(profiler_server_upkeep_failures_total[5m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Old profiles are not removed.
          description: "Partition upkeep on {{ $labels.instance }} keeps failing, so the database may grow past its retention. Its log has the cause."

      - alert: ProfilerServerRollupsBehind
        expr: profiler_server_rollup_lag_seconds > 900
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Rollups do not keep up.
          description: "Work has waited {{ $value | humanizeDuration }} for {{ $labels.instance }}. Answers stay right, but they slow down and the database grows. Check the load on Postgres, or add servers."

      - alert: ProfilerServerRollupsFail
        expr: increase(profiler_server_rollup_failures_total[5m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Rollups fail.
          description: "Rollups on {{ $labels.instance }} keep failing, so their samples stay in the queue. Its log has the cause."

      # The files also hold the rollups' queue and dead rows, which do not count toward the limit.
      - alert: ProfilerServerOverMaxStorage
        expr: profiler_server_database_bytes > 1.25 * (profiler_server_database_bytes_max > 0)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The database is far larger than allowed, and removing history would not help.
          description: "{{ $labels.instance }} finds that the database takes {{ $value | humanize1024 }}B. End any long transaction, such as a dump, or else give it a larger disk and raise --max-storage."

      - alert: ProfilerServerTokenFileUnreadable
        expr: profiler_server_stale_token_files > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A change of tokens has not taken effect.
          description: "{{ $labels.instance }} cannot read a token file, and still takes the tokens from before. Its log has the cause."

      - alert: ProfilerServerCertificateUnreadable
        expr: profiler_server_stale_certificate > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A renewed certificate has not taken effect.
          description: "{{ $labels.instance }} cannot use its certificate's files, and serves the certificate from before until that expires. Its log has the cause."

      # Renewal usually comes with a third of its life left.
      - alert: ProfilerServerCertificateExpires
        expr: |
          (profiler_server_certificate_expiry_timestamp_seconds > 0) - time() < clamp_max(
            (profiler_server_certificate_expiry_timestamp_seconds - profiler_server_certificate_start_timestamp_seconds) / 5,
            14 * 86400)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A server's certificate is about to expire.
          description: "The certificate of {{ $labels.instance }} has {{ $value | humanizeDuration }} left, after which agents cannot deliver. Renew its files."
