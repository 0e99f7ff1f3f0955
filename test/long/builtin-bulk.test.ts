import { untilPaired } from "../../deploy/lab/topology.ts";
import { builtin, pathOf, sendOnlyFrames } from "../support/builtin.ts";
import { stoppedSites } from "../support/lab.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";

const [blocks, blockBytes] = [2000, 1_000_003];

/** Each block differs, and has an odd length, so that a repeated or misplaced piece changes the sum. */
const sender = (address) => `
  const block = require("crypto").randomBytes(${blockBytes}), sum = require("crypto").createHash("sha1");
  const socket = require("net").connect(7100, "${address}");
  (async () => {
    for (let count = 0; count < ${blocks}; count++) {
      block.writeUInt32BE(count);
      sum.update(block);
      await new Promise((resolve) => socket.write(block, resolve));
    }
    socket.end(() => console.log(sum.digest("hex")));
  })();`;

const receiver = `
  const server = require("net").createServer((socket) => {
    const sum = require("crypto").createHash("sha1");
    socket.on("data", (data) => sum.update(data)).on("end", () => (console.log(sum.digest("hex")), server.close()));
  }).listen(7100, () => console.error("listening"));`;

test("two gigabytes arrive with the right checksum, through every offload and a rekey each 2 s", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t, [], { wans: 1 });
  for (const site of [alpha, bravo]) {
    addSettings(site, (settings) => {
      delete settings.wans.net1.uploadKbps;
      settings.keys = { renegotiateSeconds: 2 };
    });
    await site.start(builtin);
  }
  await untilPaired(alpha, bravo);
  // The last hop gets single frames, which the receiver must put together again.
  await Promise.all([sendOnlyFrames(internet, "alpha-net1"), sendOnlyFrames(alpha.pod, "net1")]);
  const sink = alpha.app.host.start([process.execPath, "-e", receiver]);
  await sink.prints(/listening/);
  const sent = await bravo.app.host.run(process.execPath, "-e", sender(alpha.app.address));
  t.regex(sent, /^[0-9a-f]{40}\n$/);
  t.is(await sink.succeeds(), sent);
  t.like(await pathOf(alpha), { offloads: ["tun-tso", "tun-uso", "udp-gso", "udp-gro"], refused: { unauthentic: 0 } });
});
