# Grafana fills in each $VARIABLE from its own environment.
apiVersion: 1
datasources:
  - name: Cluster Profiler
    uid: cluster-profiler
    type: grafana-pyroscope-datasource
    access: proxy
    url: $PROFILER_SERVER
    basicAuth: true
    basicAuthUser: grafana
    secureJsonData:
      basicAuthPassword: $PROFILER_READ_TOKEN
    jsonData:
      minStep: 15s
