# Needs a Redis, and a Secret named mcp-tool-store with the entries `keys` and `redis-url`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
images:
  # Set newName to where you have pushed the image.
  - name: mcp-tool-store
    newTag: 0.1.0
