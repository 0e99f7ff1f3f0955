import { once } from "node:events";
import { connect, createServer, type AddressInfo } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import type { Site } from "../lab/site.ts";

/**
 * Offers a site's diagnostics on a free loopback port of this process, and returns its URL. The bytes cross by a unix
 * socket, so the lab still has no link to this machine's network.
 */
export async function relayPage({ pod, folder }: Site): Promise<string> {
  const socket = join(folder, "rest");
  await pod
    .start(["socat", "-d", "-d", `UNIX-LISTEN:${socket},fork,backlog=32`, "TCP:127.0.0.1:8700"])
    .prints(/listening on/);
  const server = createServer((browser) => {
    // A failure closes both ends, which is all that the browser needs to know.
    pipeline(browser, connect(socket), browser, () => undefined);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
}
