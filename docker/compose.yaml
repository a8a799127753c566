# TOOL_STORE_KEYS=acme:admin:$KEY docker compose -f docker/compose.yaml up --build --scale tool-store=3
name: mcp-tool-store

services:
  tool-store:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      REDIS_URL: redis://redis:6379
      TOOL_STORE_KEYS: ${TOOL_STORE_KEYS:?set it to tenant:role:key, with a key from openssl rand -hex 32}
      TOOL_STORE_ALLOW_HOSTS: ${TOOL_STORE_ALLOW_HOSTS:-}
      TOOL_STORE_METRIC_SERVERS: ${TOOL_STORE_METRIC_SERVERS:-}
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    deploy:
      replicas: 2
      resources:
        limits:
          memory: 1g
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The drain, and then the longest deadline that a plan can have.
    stop_grace_period: 70s
    restart: unless-stopped
    depends_on: [redis]

  balancer:
    image: haproxy:3.2-alpine
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - "${PUBLISH_HOST:-127.0.0.1}:7420:7420"
    restart: unless-stopped
    depends_on: [tool-store]

  redis:
    image: redis:8-alpine
    # No persistence: losing the data costs relists, the stats and the history of changes.
    command: [redis-server, --save, "", --maxmemory, 1gb, --maxmemory-policy, volatile-lru]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
    ports:
      - "127.0.0.1:9090:9090"
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this host can look, and nobody can sign in, so there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/mcp-tool-store.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/provider.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/mcp-tool-store.json:ro
    ports:
      - "127.0.0.1:3000:3000"
    restart: unless-stopped
    depends_on: [prometheus]
