apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mcp-tool-store
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: mcp-tool-store
