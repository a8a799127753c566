apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcp-tool-store
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mcp-tool-store
  policyTypes: [Ingress, Egress]
  ingress:
    # Give this label to the namespaces of your ingress controller, your Prometheus and your runners.
    - from:
        - namespaceSelector:
            matchLabels:
              mcp-tool-store/client: "true"
      ports:
        - port: http
  egress:
    # DNS, Redis and MCP servers, in the cluster or outside it. TOOL_STORE_ALLOW_HOSTS narrows the servers by name.
    - to:
        - namespaceSelector: {}
        - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
        - ipBlock: { cidr: "::/0", except: ["fe80::/10", "fd00:ec2::/32"] }
    # A node's own DNS cache has a link-local address.
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
