import { slicegate } from "../../deploy/lab/cli.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { addSettings, pathsOf, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { besideStock, stoppedWireGuardSites } from "../support/wireguard.ts";
import {
  carriesBothWays,
  changesKeysWithNoLoss,
  keepsCeilingAndDscp,
  leaksNothing,
  qosFlags,
  survivesCut,
} from "../support/wireguard-stories.ts";

test("the kernel's WireGuard pairs, keeps a ceiling, fails over, changes keys, restarts and leaks nothing", async (t) => {
  const { lab, alpha, bravo } = await stoppedWireGuardSites(t, qosFlags);
  for (const site of [alpha, bravo]) {
    addSettings(site, { paths: { returnAfterMs: 0 } });
    await site.start();
  }
  await untilSettled([alpha, bravo]);
  t.like(pathsOf(await bravo.status()), [{ engine: "wireguard-kernel" }, { engine: "wireguard-kernel" }]);
  t.regex(await bravo.pod.run("ip", "-details", "link", "show", "slg1"), /mtu 1300[^]*wireguard/);
  await keepsCeilingAndDscp(t, bravo, alpha);

  await leaksNothing(t, bravo, alpha, async (reaches) => {
    await survivesCut(t, bravo, alpha);
    await changesKeysWithNoLoss(t, lab, alpha, bravo);
    await alpha.daemon.stop("SIGKILL");
    await until("the kernel to go on alone", reaches);
    await alpha.start();
    await untilPaired(alpha, bravo);
    await bravo.daemon.stop();
    t.is(await bravo.pod.run("wg", "show", "all", "peers"), "");
    t.false(await reaches());
  });
  await bravo.pod.run(...slicegate("cleanup", "--state-dir", bravo.files.state));
  t.notRegex(await bravo.pod.run("ip", "link"), /slg/);
});

for (const role of ["Server", "Client"])
  test(`the kernel's WireGuard as the ${role.toLowerCase()} pairs with one that is set up by hand`, async (t) => {
    const { site, peer } = await besideStock(t, role);
    await carriesBothWays(t, site, peer);
    t.like(pathsOf(await site.status()), [{ engine: "wireguard-kernel", wan: "net1" }]);
  });
