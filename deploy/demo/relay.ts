import { once } from "node:events";
import { connect, createServer, type AddressInfo } from "node:net";
import { pipeline } from "node:stream";
import type { Site } from "../lab/site.ts";

/** Offers a site's diagnostics on a free loopback port of this process, and returns its URL. */
export async function relayPage(site: Site): Promise<string> {
  const socket = await site.restSocket();
  const server = createServer((browser) => {
    // A failure closes both ends, which is all that the browser needs to know.
    pipeline(browser, connect(socket), browser, () => undefined);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
}
