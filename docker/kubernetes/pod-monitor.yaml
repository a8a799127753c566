apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: mcp-tool-store
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mcp-tool-store
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - { port: http, path: /metrics }
