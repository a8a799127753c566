import { accessSync, constants, mkdirSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { joinLines } from "../../agent/join-lines.ts";
import { Pipe } from "../../agent/pipe.ts";
import { Upstream } from "../../agent/upstream.ts";
import { attempt } from "../../files/private-files.ts";
import type { TurnServer } from "../../turn/turn-server.ts";

/** A longer path is cut short by some systems. */
const MOST_PATH_BYTES = 100;

interface Served {
  path: string;
  listener: Server;
  upstream: Upstream;
}

/** Serves Pi the commands that the runner has started while Pi was booting, each on a socket that only this user can open. */
export class EarlySockets {
  readonly #served = new Map<TurnServer, Served>();
  readonly #sockets = new Set<Socket>();
  #isClosed = false;

  private constructor(private readonly folder: string) {}

  /** Returns undefined where there can be no such socket. Pi then starts its commands itself. */
  static ifPossible(folder: string): EarlySockets | undefined {
    const fits = Buffer.byteLength(join(folder, "128")) <= MOST_PATH_BYTES;
    if (!fits || process.platform === "win32") return undefined;
    return attempt(() => {
      accessSync(dirname(folder), constants.W_OK);
      return new EarlySockets(folder);
    });
  }

  /** With `isLive`, Pi gets the server's own lists, and not the runner's listing. */
  socketOf(server: TurnServer, isLive: boolean): string | undefined {
    if (this.#isClosed) return undefined;
    const served = this.#served.get(server) ?? attempt(() => this.#listenFor(server));
    if (served && isLive) served.upstream.isOutdated = true;
    return served?.path;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const socket of this.#sockets) socket.destroy();
    for (const { listener } of this.#served.values()) listener.close();
    await Promise.all([...this.#served.values()].map(({ upstream }) => upstream.close()));
  }

  #listenFor(server: TurnServer): Served {
    if (this.#served.size === 0) mkdirSync(this.folder, { mode: 0o700 });
    const [path, upstream] = [join(this.folder, String(this.#served.size)), new Upstream(server, true)];
    // Pi reports a socket that it cannot open as that server's failure.
    const listener = createServer((socket) => this.#serve(socket, upstream)).on("error", () => {});
    const served = { path, upstream, listener: listener.listen(path).unref() };
    this.#served.set(server, served);
    return served;
  }

  #serve(socket: Socket, upstream: Upstream): void {
    // Pi asks for approvals itself.
    joinLines(new Pipe(upstream, () => true), socket, socket, upstream.server.flow, ({ method }) => {
      // Connect now, so that Pi hears from now on what the server announces.
      if (method === "notifications/initialized") upstream.preconnect();
    });
    this.#sockets.add(socket);
  }
}
