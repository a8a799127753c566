# Needs a Redis, a Secret named mcp-tool-store with the entries `keys` and `redis-url`, and a TLS Secret named
# mcp-tool-store-tls. docs/guides/deploying.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - ingress.yaml
  - network-policy.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  # With the Prometheus Operator. Another Prometheus finds the pods by their annotations.
  # - pod-monitor.yaml
labels:
  - includeTemplates: true
    pairs:
      app.kubernetes.io/name: mcp-tool-store
      app.kubernetes.io/component: service
      app.kubernetes.io/version: 0.2.0
configMapGenerator:
  - name: mcp-tool-store
    literals:
      # All that the service may dial, such as crm.example,*.corp.example,10.2.0.0/16. Empty allows public addresses only.
      - TOOL_STORE_ALLOW_HOSTS=
      # The server names that /metrics may show.
      - TOOL_STORE_METRIC_SERVERS=
images:
  - name: mcp-tool-store
    newName: registry.example/mcp-tool-store
    newTag: 0.2.0
