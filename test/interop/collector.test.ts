// otel-tui is the OpenTelemetry Collector's own OTLP receiver, with a terminal for its exporter.
import { join } from "node:path";
import { expect, test } from "vitest";
import { api } from "../support/api.ts";
import { atEnd, tempDir } from "../support/cleanup.ts";
import { mcpServer } from "../support/mcp-servers.ts";
import { freePort, until } from "../support/net.ts";
import { bareEnv, launch, serviceProcess } from "../support/processes.ts";
import { fromConda } from "../support/programs.ts";
import { redisEnv } from "../support/world.ts";

test.each(["http/protobuf", "grpc"])("a Collector takes the spans over %s", async (protocol) => {
  const [http, grpc] = [await freePort(), await freePort()];
  const flags = `--host 127.0.0.1 --http ${http} --grpc ${grpc} --disable-internal-metrics`;
  const env = bareEnv({ TERM: "xterm", HOME: tempDir(), VIEWER: join(fromConda("otel-tui"), "otel-tui") });
  const command = `stty cols 240 rows 60; echo "pid $$"; exec "$VIEWER" ${flags}`;
  const { output } = launch("script", ["-qfc", command, "/dev/null"], { env, stdio: "pipe" });
  // It outlives its terminal.
  const [, pid] = await until(() => /pid (\d+)\s/.exec(output.stdout));
  atEnd(() => process.kill(Number(pid), "SIGKILL"));
  await until(() => fetch(`http://127.0.0.1:${http}/`));

  const service = await serviceProcess({
    ...redisEnv(),
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${protocol === "grpc" ? grpc : http}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: protocol,
    OTEL_SERVICE_NAME: "tools-eu",
  });
  await api(service.url).one("s", { url: (await mcpServer()).url });
  await service.kill("SIGTERM");
  await until(() => output.stdout.includes("tools-eu"));
  await expect.poll(() => output.stdout).toContain("/v1/sessions/:sessionId/plan");
});
