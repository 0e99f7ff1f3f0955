import { readFileSync } from "node:fs";
import { twoSites } from "../support/lab.ts";
import test from "../support/serial.ts";

test("stock OpenVPN's queues hold 7 ms of its work, and its send buffer 20 ms", async (t) => {
  const { alpha } = await twoSites(t);
  t.regex(await alpha.pod.run("ip", "link", "show", "slg1"), / qlen 280\n/);
  // The kernel charges 2,304 bytes for a packet, and gives a socket at most twice the host's limit.
  const bytesFor = (packets, limit) =>
    Math.min(packets * 2304, 2 * Number(readFileSync(`/proc/sys/net/core/${limit}`, "utf8")));
  const sockets = await alpha.pod.run("ss", "--udp", "--all", "--memory", "--processes", "--oneline");
  const sizes = [...sockets.matchAll(/"openvpn".*,rb(\d+),t\d+,tb(\d+)/g)].map((match) => match.slice(1).map(Number));
  t.deepEqual(sizes, Array(2).fill([bytesFor(280, "rmem_max"), bytesFor(800, "wmem_max")]));
});
