groups:
  - name: mcp-tool-store
    rules:
      - alert: ToolStoreDown
        expr: absent(mcp_tool_store_store_up)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers, so runners list every server on every turn.
          action: Read a replica's last log line. A bad setting ends the start with one line that names it.

      - alert: ToolStoreRedisDown
        expr: max(mcp_tool_store_store_up == bool 0) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot use Redis, so its plans are cold and its invalidations are refused.
          action: Find "store is down" in the log for the cause. Reuse resumes by itself once Redis is back.

      - alert: ToolStoreTurnsWaiting
        expr: |
          sum(rate(mcp_tool_store_turns_total{waited="true"}[15m])) / sum(rate(mcp_tool_store_turns_total[15m])) > 0.5
          and sum(rate(mcp_tool_store_turns_total[15m])) > 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Over half of the turns wait for a listing. One server is enough for that.
          action: Open /dashboard, or run "mcp-tool-store inspect". Each names the server, with a remedy.

      - alert: ToolStoreServerFailing
        expr: |
          sum by (server) (rate(mcp_tool_store_server_errors_total{code!~"auth_required|forbidden|overloaded"}[10m]))
            / sum by (server) (rate(mcp_tool_store_server_plans_total{status!="skipped"}[10m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} fails in over a quarter of its turns."
          action: Tell its owner. docs/causes.md has a remedy for each code. Only TOOL_STORE_METRIC_SERVERS are watched.

      - alert: ToolStoreReuseLow
        expr: |
          sum(rate(mcp_tool_store_plan_servers_total{status=~"reused|stale"}[15m]))
            / sum(rate(mcp_tool_store_plan_servers_total{status!="skipped"}[15m])) < 0.5
          and sum(rate(mcp_tool_store_plan_servers_total[15m])) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Fewer than half of the listings are reused.
          action: Open /dashboard, or run "mcp-tool-store inspect". Each names the servers, with a remedy.

      - alert: ToolStoreEvicting
        expr: |
          sum(rate(mcp_tool_store_drops_total{reason="evicted"}[15m]))
            / sum(rate(mcp_tool_store_plan_servers_total[15m])) > 0.05
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The store is full, and drops many listings to make room.
          action: Raise TOOL_STORE_MAX_SESSIONS or TOOL_STORE_MAX_BYTES, whichever store_fill_ratio shows at 1.

      - alert: ToolStoreWarmPlansSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(mcp_tool_store_plan_duration_seconds_bucket{kind="warm"}[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One warm plan in a hundred takes over 100 ms.
          action: Add replicas if their CPU is high. Otherwise look at Redis's latency.

      - alert: ToolStorePreflightsFailing
        expr: |
          sum(rate(mcp_tool_store_preflights_total{outcome!~"ok|auth_required|forbidden|egress_denied"}[10m]))
            / sum(rate(mcp_tool_store_preflights_total[10m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a quarter of the listings fail.
          action: Open /dashboard, or run "mcp-tool-store inspect", for the server and its error. Tell its owner.

      - alert: ToolStoreOverloaded
        expr: sum(rate(mcp_tool_store_plan_errors_total{code="overloaded"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Listings are refused because too many are under way.
          action: Add replicas. If cold_plans_waiting is 0, raising TOOL_STORE_MAX_LISTINGS and its _PER_ORIGIN helps too.

      - alert: ToolStoreLoopLag
        expr: max(nodejs_eventloop_lag_p99_seconds and on (instance) mcp_tool_store_store_up) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A replica's event loop is held up, so its warm plans and new connections wait.
          action: Add replicas, or lower TOOL_STORE_MAX_LISTINGS. If bytes_in_flight is high, look for a huge listing.

      - alert: ToolStoreKeysFileBroken
        expr: max(mcp_tool_store_keys_file_broken) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The key file cannot be used. Removed keys still work, and a restart would fail.
          action: Mend the line that the log names.

      - alert: ToolStoreFaults
        expr: sum(increase(mcp_tool_store_faults_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: The service hit an error of its own.
          action: Report the log line "fault", which has the stack and no secret.
