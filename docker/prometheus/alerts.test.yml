# promtool test rules alerts.test.yml
# Each case is well for an hour, and then not.
rule_files:
  - alerts.yml

tests:
  - name: ToolStoreDown
    interval: 1m
    input_series:
      - series: mcp_tool_store_store_up{instance="a"}
        values: 1x29 stale
      - series: mcp_tool_store_store_up{instance="b"}
        values: 0x59 stale
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreDown"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreDown", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreRedisDown
    interval: 1m
    input_series:
      - series: mcp_tool_store_store_up{instance="a"}
        values: 1x120
      - series: mcp_tool_store_store_up{instance="b"}
        values: 1x59 0x60
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreRedisDown"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreRedisDown", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreTurnsWaiting
    interval: 1m
    input_series:
      - series: mcp_tool_store_turns_total{waited="true"}
        values: 0+30x59 1800+300x60
      - series: mcp_tool_store_turns_total{waited="false"}
        values: 0+100x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreTurnsWaiting"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreTurnsWaiting", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreServerFailing
    interval: 1m
    input_series:
      - series: mcp_tool_store_server_errors_total{server="crm", code="timeout"}
        values: 0+10x59 600+50x60
      - series: mcp_tool_store_server_errors_total{server="wiki", code="forbidden"}
        values: 0+90x120
      - series: mcp_tool_store_server_plans_total{server="crm", status="listed"}
        values: 0+100x120
      - series: mcp_tool_store_server_plans_total{server="wiki", status="listed"}
        values: 0+100x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreServerFailing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (server) (ALERTS{alertname="ToolStoreServerFailing", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: '{server="crm"}', value: 1 }]

  - name: ToolStoreReuseLow
    interval: 1m
    input_series:
      - series: mcp_tool_store_plan_servers_total{status="reused"}
        values: 0+600x59 36000+100x60
      - series: mcp_tool_store_plan_servers_total{status="listed"}
        values: 0+300x120
      - series: mcp_tool_store_plan_servers_total{status="skipped"}
        values: 0+900x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreReuseLow"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreReuseLow", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreEvicting
    interval: 1m
    input_series:
      - series: mcp_tool_store_drops_total{reason="evicted"}
        values: 0+10x59 600+100x60
      - series: mcp_tool_store_plan_servers_total{status="reused"}
        values: 0+1000x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreEvicting"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreEvicting", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreWarmPlansSlow
    interval: 1m
    input_series:
      - series: mcp_tool_store_plan_duration_seconds_bucket{kind="warm", le="0.1"}
        values: 0+1000x59 60000+900x60
      - series: mcp_tool_store_plan_duration_seconds_bucket{kind="warm", le="1"}
        values: 0+1000x120
      - series: mcp_tool_store_plan_duration_seconds_bucket{kind="warm", le="+Inf"}
        values: 0+1000x120
      - series: mcp_tool_store_plan_duration_seconds_bucket{kind="cold", le="+Inf"}
        values: 0+1000x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreWarmPlansSlow"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreWarmPlansSlow", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStorePreflightsFailing
    interval: 1m
    input_series:
      - series: mcp_tool_store_preflights_total{outcome="ok"}
        values: 0+60x120
      - series: mcp_tool_store_preflights_total{outcome="auth_required"}
        values: 0+60x120
      - series: mcp_tool_store_preflights_total{outcome="timeout"}
        values: 0+6x59 360+60x60
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStorePreflightsFailing"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStorePreflightsFailing", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreOverloaded
    interval: 1m
    input_series:
      - series: mcp_tool_store_plan_errors_total{code="overloaded"}
        values: 0+0x59 0+5x60
      - series: mcp_tool_store_plan_errors_total{code="timeout"}
        values: 0+5x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreOverloaded"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreOverloaded", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreLoopLag
    interval: 1m
    input_series:
      - series: mcp_tool_store_store_up{instance="ours"}
        values: 1x120
      - series: nodejs_eventloop_lag_p99_seconds{instance="ours"}
        values: 0.01x59 0.5x60
      - series: nodejs_eventloop_lag_p99_seconds{instance="another service"}
        values: 0.5x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreLoopLag"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreLoopLag", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreKeysFileBroken
    interval: 1m
    input_series:
      - series: mcp_tool_store_keys_file_broken
        values: 0x59 1x60
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreKeysFileBroken"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreKeysFileBroken", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: ToolStoreFaults
    interval: 1m
    input_series:
      - series: mcp_tool_store_faults_total
        values: 0x110 1x10
    promql_expr_test:
      - expr: count(ALERTS{alertname="ToolStoreFaults"})
        eval_time: 59m
        exp_samples: []
      - expr: count(ALERTS{alertname="ToolStoreFaults", alertstate="firing"})
        eval_time: 115m
        exp_samples: [{ labels: "{}", value: 1 }]
