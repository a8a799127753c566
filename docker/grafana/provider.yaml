apiVersion: 1
providers:
  - name: mcp-tool-store
    type: file
    options:
      path: /etc/grafana/dashboards
