apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp-tool-store
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mcp-tool-store
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mcp-tool-store
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7420"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The drain, and then the longest deadline that a plan can have.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: mcp-tool-store
      containers:
        - name: tool-store
          image: mcp-tool-store
          ports:
            - { name: http, containerPort: 7420 }
          envFrom:
            - configMapRef: { name: mcp-tool-store }
          env:
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: { name: mcp-tool-store, key: redis-url }
            # As a file, so that keys rotate with no restart.
            - { name: TOOL_STORE_KEYS_FILE, value: /etc/mcp-tool-store/keys }
            # Time for the removal of the endpoint to reach every node.
            - { name: TOOL_STORE_DRAIN_MS, value: "5000" }
          volumeMounts:
            - { name: keys, mountPath: /etc/mcp-tool-store, readOnly: true }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 384Mi }
            limits: { cpu: "2", memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: keys
          secret:
            secretName: mcp-tool-store
            items:
              - { key: keys, path: keys }
