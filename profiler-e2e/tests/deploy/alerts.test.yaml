# For `promtool test rules`. In each case the instance `bad` must raise its alert and no other, and the
# rest, which come close to it, must raise none. Series have a point a minute.
rule_files:
  - ../../../deploy/chart/files/alerts.yaml
evaluation_interval: 1m
tests:
  - name: an agent that stopped answering, but not one that restarts, was removed, or is another program
    interval: 1m
    input_series:
      - series: 'up{instance="bad"}'
        values: 1x5 0x54
      - series: 'profiler_agent_windows_total{instance="bad"}'
        values: 0+6x5 stale
      - series: 'up{instance="restarting"}'
        values: 1x55 0x4
      - series: 'profiler_agent_windows_total{instance="restarting"}'
        values: 0+6x55 stale
      - series: 'up{instance="removed"}'
        values: 1x5 stale
      - series: 'profiler_agent_windows_total{instance="removed"}'
        values: 0+6x5 stale
      - series: 'up{instance="other"}'
        values: 0x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentDown", instance="bad"}'
            value: 1

  - name: no windows, but not the longest windows
    interval: 1m
    input_series:
      - series: 'profiler_agent_windows_total{instance="bad"}'
        values: 0+6x20 120x39
      - series: 'profiler_agent_windows_total{instance="slow"}'
        values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 7x4 8x4 9x4 10x4 11x4 12x4
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentStalled", instance="bad"}'
            value: 1

  - name: a deadlock that lasts, though one window misses it, but not one that ends by itself
    interval: 1m
    input_series:
      - series: 'profiler_agent_deadlocks{instance="bad"}'
        values: 0x50 1x8 0
      - series: 'profiler_agent_deadlocks{instance="timed"}'
        values: 0x58 1 0
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerFoundDeadlock", instance="bad"}'
            value: 1

  - name: a token that stays refused, but not a rotation
    interval: 1m
    input_series:
      - series: 'profiler_agent_batches_total{instance="bad", result="denied"}'
        values: 0+4x60
      - series: 'profiler_agent_batches_total{instance="rotated", result="denied"}'
        values: 0x52 4 8x6
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentTokenRefused", instance="bad"}'
            value: 1

  - name: a spool from which nothing leaves, but not one that drains or is empty
    interval: 1m
    input_series:
      - series: 'profiler_agent_queue_depth{instance="bad", queue="spool"}'
        values: 0+6x60
      - series: 'profiler_agent_batches_total{instance="bad", result="sent"}'
        values: 9x60
      - series: 'profiler_agent_queue_depth{instance="draining", queue="spool"}'
        values: 900-6x60
      - series: 'profiler_agent_batches_total{instance="draining", result="sent"}'
        values: 0+12x60
      - series: 'profiler_agent_queue_depth{instance="empty", queue="spool"}'
        values: 0x60
      - series: 'profiler_agent_batches_total{instance="empty", result="sent"}'
        values: 0x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentCannotDeliver", instance="bad"}'
            value: 1

  - name: a spool above four fifths, but not one below or not yet open
    interval: 1m
    input_series:
      - series: 'profiler_agent_spool_bytes{instance="bad"}'
        values: 81x60
      - series: 'profiler_agent_spool_capacity_bytes{instance="bad"}'
        values: 100x60
      - series: 'profiler_agent_spool_bytes{instance="roomy"}'
        values: 79x60
      - series: 'profiler_agent_spool_capacity_bytes{instance="roomy"}'
        values: 100x60
      - series: 'profiler_agent_spool_bytes{instance="starting"}'
        values: 0x60
      - series: 'profiler_agent_spool_capacity_bytes{instance="starting"}'
        values: 0x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentSpoolNearlyFull", instance="bad"}'
            value: 1

  - name: one dropped batch, but not retries or an old loss
    interval: 1m
    input_series:
      - series: 'profiler_agent_batches_total{instance="bad", result="dropped"}'
        values: 0x52 1x8
      - series: 'profiler_agent_batches_total{instance="retrying", result="retried"}'
        values: 0+4x60
      - series: 'profiler_agent_batches_total{instance="earlier", result="dropped"}'
        values: 0x5 1x54
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentLosesBatches", instance="bad"}'
            value: 1

  - name: a damaged and a missing batch
    interval: 1m
    input_series:
      - series: 'profiler_agent_batches_total{instance="bad", result="damaged"}'
        values: 0x52 1x8
      - series: 'profiler_agent_batches_total{instance="bad", result="missing"}'
        values: 0x52 1x8
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentLosesBatches", instance="bad"}'
            value: 2

  - name: a state folder that is deleted or full, but not one that was long ago
    interval: 1m
    input_series:
      - series: 'profiler_agent_state_failures_total{instance="bad", reason="deleted"}'
        values: 0x52 1x8
      - series: 'profiler_agent_state_failures_total{instance="bad", reason="unwritable"}'
        values: 0+6x60
      - series: 'profiler_agent_state_failures_total{instance="earlier", reason="unwritable"}'
        values: 0x5 9x54
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentStateFolderFails", instance="bad"}'
            value: 2

  - name: a loss that changes totals, but not one that only cuts stacks
    interval: 1m
    input_series:
      - series: 'profiler_agent_lost_total{instance="bad", reason="reading_ring_full"}'
        values: 0x52 1x8
      - series: 'profiler_agent_lost_total{instance="cut", reason="rules_late"}'
        values: 0+9x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentLosesTime", instance="bad"}'
            value: 1

  - name: 6 drops for 100 samples, but not 4
    interval: 1m
    input_series:
      - series: 'profiler_agent_lost_total{instance="bad", reason="ring_full"}'
        values: 0+6x60
      - series: 'profiler_agent_samples_total{instance="bad", type="on_cpu"}'
        values: 0+50x60
      - series: 'profiler_agent_samples_total{instance="bad", type="off_cpu"}'
        values: 0+50x60
      - series: 'profiler_agent_lost_total{instance="few", reason="ring_full"}'
        values: 0+4x60
      - series: 'profiler_agent_samples_total{instance="few", type="on_cpu"}'
        values: 0+50x60
      - series: 'profiler_agent_samples_total{instance="few", type="off_cpu"}'
        values: 0+50x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentDropsSamples", instance="bad"}'
            value: 1

  - name: 79% of whole stacks, but not 81%, and not an idle node
    interval: 1m
    input_series:
      - series: 'profiler_agent_stacks_total{instance="bad", end="whole"}'
        values: 0+790x60
      - series: 'profiler_agent_stacks_total{instance="bad", end="unmapped"}'
        values: 0+210x60
      - series: 'profiler_agent_stacks_total{instance="mostly", end="whole"}'
        values: 0+810x60
      - series: 'profiler_agent_stacks_total{instance="mostly", end="unmapped"}'
        values: 0+190x60
      - series: 'profiler_agent_stacks_total{instance="idle", end="whole"}'
        values: 0+0x60
      - series: 'profiler_agent_stacks_total{instance="idle", end="unmapped"}'
        values: 0+30x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentStacksTruncated", instance="bad"}'
            value: 1

  - name: a lasting backlog, but not a passing one
    interval: 1m
    input_series:
      - series: 'profiler_agent_queue_depth{instance="bad", queue="naming"}'
        values: 7x60
      - series: 'profiler_agent_queue_depth{instance="passing", queue="naming"}'
        values: 0x55 30x4
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentNamingBehind", instance="bad"}'
            value: 1

  - name: a watch that stays forbidden, but not expired watches or a restart of the API server
    interval: 1m
    input_series:
      - series: 'profiler_agent_kubernetes_requests_total{instance="bad", verb="watch", status="403"}'
        values: 0+4x60
      - series: 'profiler_agent_kubernetes_requests_total{instance="bad", verb="list", status="200"}'
        values: 0+4x60
      - series: 'profiler_agent_kubernetes_requests_total{instance="expired", verb="watch", status="410"}'
        values: 0+1x60
      - series: 'profiler_agent_kubernetes_requests_total{instance="restarted", verb="watch", status="error"}'
        values: 0x52 4 8x6
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentCannotWatchPods", instance="bad"}'
            value: 1

  - name: pods that stay unknown, but not one that is new
    interval: 1m
    input_series:
      - series: 'profiler_agent_unknown_pods{instance="bad"}'
        values: 12x60
      - series: 'profiler_agent_unknown_pods{instance="new"}'
        values: 0x57 1x2
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerAgentHasUnknownPods", instance="bad"}'
            value: 1

  - name: a server that stopped answering, but not one that restarts
    interval: 1m
    input_series:
      - series: 'up{instance="bad"}'
        values: 1x5 0x54
      - series: 'profiler_server_stored_samples_total{instance="bad"}'
        values: 0+6x5 stale
      - series: 'up{instance="restarting"}'
        values: 1x58 0x1
      - series: 'profiler_server_stored_samples_total{instance="restarting"}'
        values: 0+6x58 stale
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerDown", instance="bad"}'
            value: 1

  - name: a server that stays unready, but not one that was for a moment
    interval: 1m
    input_series:
      - series: 'profiler_server_failed_readiness_checks_total{instance="bad"}'
        values: 0+6x60
      - series: 'profiler_server_failed_readiness_checks_total{instance="recovered"}'
        values: 0x55 6 12x3
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerHasNoDatabase", instance="bad"}'
            value: 1

  - name: 11% of uploads deferred, but not 9%, and not no uploads
    interval: 1m
    input_series:
      - series: 'profiler_server_batches_total{instance="bad", outcome="deferred"}'
        values: 0+11x60
      - series: 'profiler_server_batches_total{instance="bad", outcome="stored"}'
        values: 0+89x60
      - series: 'profiler_server_batches_total{instance="few", outcome="deferred"}'
        values: 0+9x60
      - series: 'profiler_server_batches_total{instance="few", outcome="stored"}'
        values: 0+91x60
      - series: 'profiler_server_batches_total{instance="idle", outcome="deferred"}'
        values: 0+0x60
      - series: 'profiler_server_batches_total{instance="idle", outcome="stored"}'
        values: 0+0x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerCannotStore", instance="bad"}'
            value: 1

  - name: 11% of batches slow, but not 9%
    interval: 1m
    input_series:
      - series: 'profiler_server_ingest_seconds_bucket{instance="bad", le="5"}'
        values: 0+89x60
      - series: 'profiler_server_ingest_seconds_bucket{instance="bad", le="10"}'
        values: 0+100x60
      - series: 'profiler_server_ingest_seconds_bucket{instance="bad", le="+Inf"}'
        values: 0+100x60
      - series: 'profiler_server_ingest_seconds_bucket{instance="few", le="5"}'
        values: 0+91x60
      - series: 'profiler_server_ingest_seconds_bucket{instance="few", le="10"}'
        values: 0+100x60
      - series: 'profiler_server_ingest_seconds_bucket{instance="few", le="+Inf"}'
        values: 0+100x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerIngestSlow", instance="bad"}'
            value: 1

  - name: failing queries among many probes, uploads and heartbeats, but not users' mistakes or failures of those
    interval: 1m
    input_series:
      - series: 'profiler_server_requests_total{instance="bad", route="/api/v1/flamegraph", status="504"}'
        values: 0+1x60
      - series: 'profiler_server_requests_total{instance="bad", route="/", status="429"}'
        values: 0+1x60
      - series: 'profiler_server_requests_total{instance="bad", route="/", status="200"}'
        values: 0+15x60
      - series: 'profiler_server_requests_total{instance="bad", route="/healthz", status="200"}'
        values: 0+99x60
      - series: 'profiler_server_requests_total{instance="bad", route="/api/v1/agents/{instance}", status="200"}'
        values: 0+600x60
      - series: 'profiler_server_requests_total{instance="unready", route="/api/v1/agents/{instance}", status="503"}'
        values: 0+600x60
      - series: 'profiler_server_requests_total{instance="full", route="/v1development/profiles", status="429"}'
        values: 0+9x60
      - series: 'profiler_server_requests_total{instance="bad", route="/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export", status="200"}'
        values: 0+600x60
      - series: 'profiler_server_requests_total{instance="mistaken", route="/", status="400"}'
        values: 0+9x60
      - series: 'profiler_server_requests_total{instance="unready", route="/readyz", status="503"}'
        values: 0+9x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerQueriesFail", instance="bad"}'
            value: 1

  - name: upkeep that keeps failing, but not one failure
    interval: 1m
    input_series:
      - series: 'profiler_server_upkeep_failures_total{instance="bad"}'
        values: 0+1x60
      - series: 'profiler_server_upkeep_failures_total{instance="once"}'
        values: 0x57 1x2
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerUpkeepFails", instance="bad"}'
            value: 1

  - name: rollups that fall behind, but not those that take their usual minutes
    interval: 1m
    input_series:
      - series: 'profiler_server_rollup_lag_seconds{instance="bad"}'
        values: 0+60x60
      - series: 'profiler_server_rollup_lag_seconds{instance="busy"}'
        values: 240x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerRollupsBehind", instance="bad"}'
            value: 1

  - name: rollups that keep failing, but not one failure
    interval: 1m
    input_series:
      - series: 'profiler_server_rollup_failures_total{instance="bad"}'
        values: 0+12x60
      - series: 'profiler_server_rollup_failures_total{instance="once"}'
        values: 0x57 1x2
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerRollupsFail", instance="bad"}'
            value: 1

  - name: a database over its limit, but not one within it or without one
    interval: 1m
    input_series:
      - series: 'profiler_server_database_bytes{instance="bad"}'
        values: 200x60
      - series: 'profiler_server_database_bytes_max{instance="bad"}'
        values: 100x60
      - series: 'profiler_server_database_bytes{instance="within"}'
        values: 120x60
      - series: 'profiler_server_database_bytes_max{instance="within"}'
        values: 100x60
      - series: 'profiler_server_database_bytes{instance="unlimited"}'
        values: 200x60
      - series: 'profiler_server_database_bytes_max{instance="unlimited"}'
        values: 0x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerOverMaxStorage", instance="bad"}'
            value: 1

  - name: a file that stays unreadable, but not one being edited
    interval: 1m
    input_series:
      - series: 'profiler_server_stale_token_files{instance="bad"}'
        values: 1x60
      - series: 'profiler_server_stale_token_files{instance="edited"}'
        values: 0x58 1x1
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerTokenFileUnreadable", instance="bad"}'
            value: 1

  - name: a certificate that stays unusable, but not one being renewed
    interval: 1m
    input_series:
      - series: 'profiler_server_stale_certificate{instance="bad"}'
        values: 1x60
      - series: 'profiler_server_stale_certificate{instance="renewed"}'
        values: 0x58 1x1
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerCertificateUnreadable", instance="bad"}'
            value: 1

  - name: a certificate with 13 of 90 days left, but not with 15 days, half of one day, or none at all
    interval: 1m
    input_series:
      - series: 'profiler_server_certificate_start_timestamp_seconds{instance="bad"}'
        values: -6652800x60
      - series: 'profiler_server_certificate_expiry_timestamp_seconds{instance="bad"}'
        values: 1123200x60
      - series: 'profiler_server_certificate_start_timestamp_seconds{instance="good"}'
        values: -6480000x60
      - series: 'profiler_server_certificate_expiry_timestamp_seconds{instance="good"}'
        values: 1296000x60
      - series: 'profiler_server_certificate_start_timestamp_seconds{instance="short-lived"}'
        values: -43200x60
      - series: 'profiler_server_certificate_expiry_timestamp_seconds{instance="short-lived"}'
        values: 43200x60
      - series: 'profiler_server_certificate_start_timestamp_seconds{instance="plain"}'
        values: 0x60
      - series: 'profiler_server_certificate_expiry_timestamp_seconds{instance="plain"}'
        values: 0x60
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - labels: '{alertname="ProfilerServerCertificateExpires", instance="bad"}'
            value: 1

  - name: what a person is told
    interval: 1m
    input_series:
      - series: 'profiler_agent_batches_total{instance="node-1", result="refused"}'
        values: 0x52 1x8
    alert_rule_test:
      - alertname: ProfilerAgentLosesBatches
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, instance: node-1, result: refused}
            exp_annotations:
              summary: Whole windows of profiles are lost.
              description: Batches of node-1 were refused, so its node's totals have gaps. Its log has the cause.
