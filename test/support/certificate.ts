import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { tempDir } from "./cleanup.ts";

/** The files of a self-signed certificate for loopback, which is its own private CA. */
export function certificate(names = "DNS:localhost,IP:127.0.0.1") {
  const folder = tempDir();
  const [cert, key] = [join(folder, "cert.pem"), join(folder, "key.pem")];
  const subject = ["-subj", "/CN=localhost", "-addext", `subjectAltName=${names}`];
  execFileSync(
    "openssl",
    ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", ...subject, "-keyout", key, "-out", cert],
    { stdio: "pipe" },
  );
  return { cert, key };
}
