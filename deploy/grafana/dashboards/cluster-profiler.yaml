apiVersion: 1
providers:
  - name: cluster-profiler
    folder: Cluster Profiler
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards/cluster-profiler
