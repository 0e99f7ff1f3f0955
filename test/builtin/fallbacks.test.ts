import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { builtin, facingStock, pathOf } from "../support/builtin.ts";
import { compile } from "../support/channel-programs.ts";
import { tcpFlow } from "../support/flows.ts";
import { newLab, tunnelsOf, stoppedSites } from "../support/lab.ts";
import { oldOpenVpn } from "../support/old-openvpn.ts";
import test from "../support/serial.ts";

const channel = resolve("native/build/slicegate-channel");
/** A command to run a daemon under, for which the data channel is that file. */
const withChannel = (file) => [
  "unshare",
  "--mount",
  "sh",
  "-c",
  `mount --bind "${file}" "${channel}" && exec "$@"`,
  "sh",
];

async function transfersBothWays(t, { alpha, bravo }) {
  await untilPaired(alpha, bravo);
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  t.true(await transfersWhole(alpha.app.host, bravo.app));
}

test("a TCP gateway, and a machine where the engine does not run, use stock OpenVPN and say why", async (t) => {
  const sites = await stoppedSites(t, ["--protocol", "tcp"]);
  const { alpha, bravo } = sites;
  await alpha.start(builtin);
  await bravo.start(builtin, withChannel("/bin/false"));
  await transfersBothWays(t, sites);
  t.like(await pathOf(alpha), { engine: "openvpn", fallback: "the built-in engine carries only UDP" });
  t.regex(await bravo.cli("status").succeeds(), /runs on stock OpenVPN: the built-in engine is not built/);
});

test("a peer with OpenVPN 2.5 gets stock OpenVPN in either role, and status says why", async (t) => {
  const program = await oldOpenVpn(newLab(t));
  const story = async (role) => {
    const { own, apps, startPeer } = await facingStock(t, role, { program });
    t.regex((await startPeer()).output, /^.*OpenVPN 2\.5\./m);
    await own.untilGatewaysUp();
    t.true(await transfersWhole(apps.client.host, apps.server));
    t.like(await pathOf(own), { engine: "openvpn", fallback: "the peer is older than OpenVPN 2.6" });
  };
  await Promise.all(["Server", "Client"].map(story));
});

test("installing goes on when the engine does not compile", async (t) => {
  const lab = newLab(t);
  for (const path of ["deploy/setup", "native/channel"]) cpSync(path, join(lab.folder, path), { recursive: true });
  const build = lab.start(["bash", join(lab.folder, "deploy/setup/build-channel.sh")], { env: { CXX: "false" } });
  t.is(await build.ended, 0);
  t.regex(build.stderr, /will run on stock OpenVPN/);
});

test("a kernel with no offloads talks to one with all, and stock OpenVPN then takes over the same devices", async (t) => {
  const sites = await stoppedSites(t);
  const { lab, alpha, bravo } = sites;
  const oldKernel = join(lab.folder, "old-kernel");
  await lab.start(["gcc", "test/builtin/programs/old-kernel.c", "-o", oldKernel]).succeeds();
  await alpha.start(builtin, [oldKernel]);
  await bravo.start(builtin);
  await transfersBothWays(t, sites);
  t.deepEqual(
    [(await pathOf(alpha)).offloads, (await pathOf(bravo)).offloads],
    [[], ["tun-tso", "tun-uso", "udp-gso", "udp-gro"]],
  );
  for (const pid of tunnelsOf(bravo.daemon))
    t.regex(readFileSync(`/proc/${pid}/status`, "utf8"), /CapPrm:\t0+\nCapEff:\t0+\n[^]*NoNewPrivs:\t1/);

  await bravo.daemon.stop("SIGKILL");
  await bravo.start();
  await transfersBothWays(t, sites);
});

test("under ASan and UBSan, with keys that wear out in 3,000 packets, it replaces them in time", async (t) => {
  const lab = newLab(t);
  const sources = join(lab.folder, "channel");
  cpSync("native/channel", sources, { recursive: true });
  const header = join(sources, "data_key.h");
  writeFileSync(header, readFileSync(header, "utf8").replace("0xff00'0000", "3000"));
  const files = readdirSync(sources).flatMap((name) => (name.endsWith(".cc") ? join(sources, name) : []));
  const wrapper = withChannel(await compile(join(lab.folder, "sanitized"), files));
  const { own, apps, startPeer } = await facingStock(t, "Client", { wrapper });
  const stock = await startPeer("verb 3\n");
  await own.untilGatewaysUp();
  const processes = tunnelsOf(own.daemon);
  const flow = await tcpFlow(apps.client.host, apps.server);
  await until("two more handshakes", () => stock.output.match(/Control Channel: TLS/g).length > 2, 90_000);
  t.true((await flow.stop()).whole);
  t.is(stock.output.match(/Peer Connection Initiated/g).length, 1);
  t.deepEqual(tunnelsOf(own.daemon), processes);
});
