const ENVIRONMENT = `Environment:
  TOOL_STORE_URL        the service (default http://127.0.0.1:7420)
  TOOL_STORE_API_KEY    a key or a session token, if the service has keys`;

const TURN_ENVIRONMENT = `${ENVIRONMENT}
  TOOL_STORE_SESSION    in place of --session
  TOOL_STORE_SCOPE      in place of --scope, as KEY=VALUE,KEY=VALUE
  TOOL_STORE_CACHE_DIR  listings kept between turns (default ~/.cache/mcp-tool-store)
  TRACEPARENT           the trace that the turn belongs to`;

const TURN_FLAGS = `  --config FILE         an mcp.json, as Pi, Claude, Cursor or VS Code saves it
  --lock FILE           from "pin": tools that differ are withheld (default: mcp.lock.json beside the configuration)
  --no-lock             use no lock
  --session ID          the conversation. With no session and no scope, listings are reused only by you, in this folder
  --scope KEY=VALUE     whose permissions apply; repeat for more. A session without one reuses nothing
  --deadline-ms N       wait this long for servers (default 10000)
  --optimistic          start from the scope's last listings, up to 24 h old, and check them beside the turn
  --request-id ID       for all the turn's lines in the service's log (default: a random one)
  --unattended          nobody can approve a tool, so askTools are withheld`;

const OVERVIEW = `Keeps each session's MCP listings, so that an agent's turn starts without MCP handshakes.

Usage: mcp-tool-store <command> [options]

  serve        run the service
  plan         try an mcp.json: plan a turn, and show the result
  run          run Claude Code, Codex, Pi or any command, with every tool at once
  warm         make the listings that a "run" will need, ahead of it
  connect      stand for one server of an mcp.json on stdio, for any agent
  pin          write or check a lock on the servers' tools
  inspect      show the servers, worst first and with advice, one server's tools, or one session
  invalidate   make plans list again
  token        mint a token for one session and scope

Examples:
  mcp-tool-store serve
  mcp-tool-store run -- claude -p "hi"
  mcp-tool-store run --config mcp.json --session chat-1 --scope speaker=u1 -- pi -p "hi"

Each command has its own --help.`;

const HELP = new Map([
  [
    "serve",
    `Usage: mcp-tool-store serve

Runs the service. Its settings are environment variables, chiefly:
  HOST, PORT            where to listen (default 127.0.0.1 and 7420)
  REDIS_URL             where to keep listings (default: in memory)
  TOOL_STORE_KEYS       tenant:role:key,... Needed on any HOST but loopback

Example:
  REDIS_URL=redis://127.0.0.1:6379 mcp-tool-store serve`,
  ],
  [
    "plan",
    `Usage: mcp-tool-store plan --config FILE [options]

Plans a turn, lists and uploads what the runner must, and shows the result. It updates the session, and declares
no client capabilities where "run" declares Pi's, so the two do not reuse each other's listings.

${TURN_FLAGS}
  --json                print the whole plan, with its listings

${TURN_ENVIRONMENT}

Examples:
  mcp-tool-store plan --config mcp.json --session chat-1 --scope speaker=u1
  mcp-tool-store plan --config mcp.json --session chat-1 --scope speaker=u1 --json | jq '.listings[].tools[].name'`,
  ],
  [
    "run",
    `Usage: mcp-tool-store run [options] -- COMMAND [ARG]...

Runs "claude -p", "codex exec" or "pi" while the plan is made, and exits as it does. Without --config, the servers are those
that the agent would read by itself. A command that is none of these is taken for a sandbox around Pi.

${TURN_FLAGS} (implied, but for a Pi without -p)
  --as claude|codex|pi  the command starts that agent, and passes its arguments on
  --as any              the command takes a file of servers, which TOOL_STORE_MCP_CONFIG and {mcp-config} name
  --capabilities JSON   with --as any, what the command declares to servers (default: found out when it connects)
  --agent-dir DIR       Pi's agent directory (default PI_CODING_AGENT_DIR, or ~/.pi/agent)
  --adapter DIR         the pi-mcp-adapter that Pi loads, where it cannot be found
  --builtin             seed Pi's built-in MCP (the default where no adapter is found)
  --preconnect          connect to all servers while the model thinks (default: to those called before)
  --no-preconnect       connect to none before it is called
  --verbose             tell, on stderr, whether each server was warm, why not, and how long it took

${TURN_ENVIRONMENT}

Examples:
  mcp-tool-store run -- codex exec "hi"
  mcp-tool-store run --as any --config mcp.json -- my-agent --servers {mcp-config}
  mcp-tool-store run --config mcp.json --session chat-1 --scope speaker=u1 --optimistic --verbose -- pi -p "hi"`,
  ],
  [
    "warm",
    `Usage: mcp-tool-store warm [options] [-- COMMAND [ARG]...]

Takes the arguments of "run", makes the listings that its turn will need, and does not start the command. Call it when a
chat opens. Give it the command too, since its flags decide what is listed. It exits 1 if the service did not take part.

${TURN_ENVIRONMENT}

Example:
  mcp-tool-store warm --config mcp.json --session chat-1 --scope speaker=u1 --optimistic -- pi -p "hi"`,
  ],
  [
    "connect",
    `Usage: mcp-tool-store connect --config FILE --server NAME [options]

A stdio MCP server that stands for one server of the file. It answers the handshake and the lists from the plan, and
passes all else on. askTools are withheld.

${TURN_FLAGS.replace(/\n.*--unattended.*/, "")}
  --server NAME         the server; give it the same name in the agent's configuration
  --preconnect          connect to all servers while the model thinks (default: to those called before)
  --no-preconnect       connect to none before it is called
  --verbose             tell, on stderr, whether each server was warm, why not, and how long it took

${TURN_ENVIRONMENT}

Example:
  mcp-tool-store connect --config mcp.json --server crm`,
  ],
  [
    "pin",
    `Usage: mcp-tool-store pin [--config FILE] [--check] [--server NAME] [options] [-- COMMAND [ARG]...]

Lists the servers, and writes each tool's definition and each server's instructions to mcp.lock.json. It needs no
service. A turn then withholds whatever differs. Give it the command of "run", and it lists as that agent does.

  --config FILE         an mcp.json (default: the command's own servers)
  --check               write nothing, print each difference, and exit 1 if there is one
  --server NAME         only this server; the lock's others stay as they are
  --lock FILE           the lock (default: mcp.lock.json beside the configuration)
  --as AGENT            list as claude, codex, or Pi with its builtin MCP or the adapter does
  --capabilities JSON   what is declared to the servers (default: the agent's, or roots, sampling and elicitation)
  --deadline-ms N       wait this long for servers (default 60000)

Examples:
  mcp-tool-store pin -- claude -p "hi"
  mcp-tool-store pin --config mcp.json --check`,
  ],
  [
    "inspect",
    `Usage: mcp-tool-store inspect [--hours N | --server NAME | --session ID] [--json]

Shows the share of turns that waited and the servers, worst first and with advice, over the last hour or up to 168.
TO LIST is the median time of a server's listings, and P95 their 95th percentile.
With a server, shows its tools, largest first, and what has changed in them.
With a session, shows what it holds, its latest drops, and the servers that it lacks. Needs an admin key.

${ENVIRONMENT}

Examples:
  mcp-tool-store inspect --hours 24
  mcp-tool-store inspect --server crm
  mcp-tool-store inspect --session chat-1`,
  ],
  [
    "invalidate",
    `Usage: mcp-tool-store invalidate (--session ID [--server NAME] | --scope KEY=VALUE | --url URL | --all)

Makes the plans that it covers list again, on every replica. All but --session need an admin key.

${ENVIRONMENT}

Examples:
  mcp-tool-store invalidate --scope speaker=u1
  mcp-tool-store invalidate --url https://crm.example/mcp`,
  ],
  [
    "token",
    `Usage: mcp-tool-store token --session ID --scope KEY=VALUE... [--ttl-ms N] [--share scope] [--json]

Prints a token with a runner's rights on one session and scope, for 15 minutes by default. Needs an admin key.
With --share scope, what the token lists can also warm the other sessions of its scope.

${ENVIRONMENT}

Example:
  mcp-tool-store token --session chat-1 --scope speaker=u1`,
  ],
]);

export function helpFor(command: string | undefined): string {
  return HELP.get(command ?? "") ?? OVERVIEW;
}
