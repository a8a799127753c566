import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { ToolStoreClient } from "../../client/index.ts";
import { keepBusy } from "../../examples/demo/traffic.ts";
import { api } from "../support/api.ts";
import { atEnd, tempDir } from "../support/cleanup.ts";
import { freePort, until } from "../support/net.ts";
import { launch, outputOf, serviceProcess } from "../support/processes.ts";
import { debianProgram, ROOT } from "../support/programs.ts";
import { redisEnv } from "../support/world.ts";

const FOLDER = join(ROOT, "docker/prometheus");
const read = (file) => readFileSync(join(FOLDER, file), "utf8");
const promtool = () => debianProgram("promtool", "prometheus");
const { rules } = parse(read("alerts.yml")).groups[0];

test("the configuration is valid, and each alert passes its unit test and says what to do", async () => {
  await outputOf(promtool(), ["check", "config", join(FOLDER, "prometheus.yml")]);
  await outputOf(promtool(), ["test", "rules", join(FOLDER, "alerts.test.yml")]);
  const withAction = rules.filter(({ annotations }) => annotations.action).map(({ alert }) => alert);
  expect(withAction).toEqual(rules.map(({ alert }) => alert));
  expect(parse(read("alerts.test.yml")).tests.map(({ name }) => name)).toEqual(withAction);
});

test("Prometheus scrapes two replicas, and every query of the dashboard and the alerts has data", async () => {
  const env = { ...redisEnv(), TOOL_STORE_METRIC_SERVERS: "crm,search,billing" };
  const urls = [(await serviceProcess(env)).url, (await serviceProcess(env)).url];
  for (const url of urls) atEnd(await keepBusy(new ToolStoreClient({ url })));
  const query = await prometheusOn(urls);
  await until(async () => (await query("count_over_time(up[1m]) >= 4")).length === 2, 60_000);
  await until(async () => (await query("sum(rate(mcp_tool_store_reuses_total[1m])) > 0")).length > 0, 60_000);
  expect(await query("sum(up)")).toEqual([2]);

  const { panels } = JSON.parse(read("../grafana/dashboard.json"));
  expect(panels[0].targets[0].expr).toContain("mcp_tool_store_turns_total");
  const shown = panels.flatMap(({ targets }) => targets.map(({ expr }) => expr.replace(/\$__\w+/g, "1m")));
  const watched = rules.flatMap(({ expr }) => expr.match(/mcp_tool_store_\w+(\{.*?\})?/g));
  for (const expr of [...shown, ...watched]) expect((await query(expr)).filter(Number.isFinite), expr).not.toEqual([]);

  const { text } = await api(urls[0]).call("GET", "/metrics");
  execFileSync(promtool(), ["check", "metrics"], { input: text });
  expect(text).not.toMatch(/chat-|127\.0\.0\.1|default|speaker|warehouse/);
});

/** With our own configuration, but for how it finds the replicas and how often it asks. */
async function prometheusOn(urls) {
  const [config, folder, port] = [parse(read("prometheus.yml")), tempDir(), await freePort()];
  const static_configs = [{ targets: urls.map((url) => new URL(url).host) }];
  config.global.scrape_interval = "1s";
  config.rule_files = config.rule_files.map((file) => join(FOLDER, file));
  config.scrape_configs = config.scrape_configs.map(({ dns_sd_configs: _, ...job }) => ({ ...job, static_configs }));
  writeFileSync(join(folder, "config.yml"), stringify(config));
  const flags = {
    "config.file": join(folder, "config.yml"),
    "storage.tsdb.path": folder,
    "web.listen-address": `127.0.0.1:${port}`,
  };
  launch(
    debianProgram("prometheus"),
    Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
  );
  return async (query) => {
    const { data, error } = await (
      await fetch(`http://127.0.0.1:${port}/api/v1/query?${new URLSearchParams({ query })}`)
    ).json();
    if (error) throw new Error(`${query}: ${error}`);
    return data.result.map(({ value }) => Number(value[1]));
  };
}
