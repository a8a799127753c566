apiVersion: v1
kind: Service
metadata:
  name: mcp-tool-store
spec:
  selector:
    app.kubernetes.io/name: mcp-tool-store
  ports:
    - { name: http, port: 7420, targetPort: http }
