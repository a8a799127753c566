import { execFileSync } from "node:child_process";
import { constants, openSync, rmSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import type { AgentTurn } from "../agent/agent-turn.ts";
import { joinLines } from "../agent/join-lines.ts";
import { attempt, writePrivate } from "../files/private-files.ts";
import { lineReader } from "../turn/reach/lines.ts";
import type { Entry } from "./host.ts";

// A host starts this script in place of a command. It tells us the folder and the environment that the host has given it, and
// then copies the host's messages through two named pipes. It starts in a few milliseconds, where a relay in Node takes 47 MB.
const SCRIPT = `pipe="\${0%/*}/$$"
usual() { PATH="$PATH:/usr/bin:/bin" "$@"; }
usual mkfifo "$pipe.in" "$pipe.out" && echo "$$ $1" > "\${0%/*}/door" || exit 1
usual cat "$pipe.out" &
exec > "$pipe.in"
printf '%s\\0' "$(pwd -P)"
usual cat "/proc/$$/environ" 2> /dev/null || /usr/bin/env -0
printf '\\0'
PATH="$PATH:/usr/bin:/bin" exec cat
`;

/** Serves commands to a host that starts them through our script. */
export class Relay {
  readonly #sockets: Socket[] = [];

  /** `folder` is private. */
  constructor(
    private readonly turn: AgentTurn,
    private readonly names: string[],
    private readonly folder: string,
  ) {
    if (names.length === 0) return;
    writePrivate(join(folder, "relay.sh"), SCRIPT);
    execFileSync("mkfifo", [join(folder, "door")], { env: { PATH: `${process.env.PATH}:/usr/bin:/bin` } });
    this.#open("door", constants.O_RDWR, true).on(
      "data",
      lineReader((line) => attempt(() => this.#admit(line)), true),
    );
  }

  get entries(): [string, Entry][] {
    return this.names.map((name, i) => [
      name,
      { command: "/bin/sh", args: [join(this.folder, "relay.sh"), String(i)] },
    ]);
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  #admit(line: string): void {
    const [pid, index = -1] = line.split(" ").map(Number);
    const [name = "", input, output] = [
      this.names[index],
      this.#open(`${pid}.in`, constants.O_RDONLY, true),
      this.#open(`${pid}.out`, constants.O_RDWR, false),
    ];
    input.on("close", () => [".in", ".out"].map((end) => rmSync(join(this.folder, pid + end), { force: true })));
    let head = Buffer.alloc(0);
    const readHead = (chunk: Buffer): void => {
      head = Buffer.concat([head, chunk]);
      const [end, flow] = [head.indexOf("\0\0"), this.turn.flows.get(name)];
      if (end < 0 || !flow) return;
      const [cwd = "", ...pairs] = head.toString("utf8", 0, end).split("\0");
      const env = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s)));
      joinLines(this.turn.transport(name, { cwd, env }), input.off("data", readHead), output, flow);
      input.emit("data", head.subarray(end + 2));
    };
    input.on("data", readHead);
  }

  #open(name: string, mode: number, isRead: boolean): Socket {
    const socket = new Socket({
      fd: openSync(join(this.folder, name), mode | constants.O_NONBLOCK),
      readable: isRead,
      writable: !isRead,
    });
    this.#sockets.push(socket.on("error", () => {}));
    return socket;
  }
}
