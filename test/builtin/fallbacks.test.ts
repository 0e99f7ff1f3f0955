import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { builtin, pathOf } from "../support/builtin.ts";
import { withChannel } from "../support/channel-programs.ts";
import { newLab, tunnelsOf, stoppedSites } from "../support/lab.ts";
import test from "../support/serial.ts";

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
