# TLS in front, since requests carry credentials. It does not pass /metrics on.
# docs/operations.md says what your ingress controller must allow.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: mcp-tool-store
spec:
  tls:
    - hosts: [tools.example]
      secretName: mcp-tool-store-tls
  rules:
    - host: tools.example
      http:
        paths:
          - path: /v1
            pathType: Prefix
            backend:
              service: { name: mcp-tool-store, port: { name: http } }
          - path: /dashboard
            pathType: Exact
            backend:
              service: { name: mcp-tool-store, port: { name: http } }
          # The dashboard asks here whether Redis is up.
          - path: /healthz
            pathType: Exact
            backend:
              service: { name: mcp-tool-store, port: { name: http } }
