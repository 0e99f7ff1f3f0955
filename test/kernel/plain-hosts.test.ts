import { slicegate } from "../../deploy/lab/cli.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { connect, serve, transfersWhole } from "../../deploy/lab/traffic.ts";
import { tcpFlow } from "../support/flows.ts";
import { kernelState, stoppedSites } from "../support/lab.ts";
import test from "../support/serial.ts";
import { unitValue, withUnitPrivileges } from "../support/systemd-unit.ts";
import { watchForClearText } from "../support/wire.ts";

/** The unit's own command, with its capabilities, on the site's files. */
function startUnit(site) {
  const args = unitValue("ExecStart")
    .slice(2)
    .map((word) =>
      word
        .replace("/etc/slicegate/settings.yaml", site.files.settings)
        .replace("/etc/slicegate/resources", site.files.resources),
    );
  site.daemon = site.pod.start([...withUnitPrivileges, ...slicegate(...args)], {
    env: { SLICEGATE_STATE_DIR: site.files.state },
  });
  return site.untilGatewaysUp();
}

test("two plain hosts link their LANs, and starting, stopping and cleanup never cut off SSH", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  for (const site of [alpha, bravo]) {
    await site.pod.ip(
      "route delete default",
      ...site.uplinks.map(({ nextHop }, index) => `route add default via ${nextHop} metric ${100 + index}`),
    );
    const wan = { track: { targets: [beacon.ipv4] } };
    site.configure({ wans: { net1: wan, net2: wan }, lans: ["net0"] });
  }
  const before = await kernelState(alpha.pod);
  const addresses = alpha.uplinks.map(({ address }) => address);
  await serve(alpha.pod, 22);
  const sessions = await Promise.all(addresses.map((address) => tcpFlow(bravo.pod, { host: alpha.pod, address })));
  const isOpen = async (when) => {
    for (const address of addresses) t.truthy(await connect(internet, address, 22), `${address} ${when}`);
    for (const session of sessions) await session.flows();
  };

  t.like(await Promise.all([alpha, bravo].map(startUnit)), [{ problems: [] }, { problems: [] }]);
  await isOpen("while it runs");
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  const watch = await watchForClearText(alpha);
  await serve(bravo.app.host, 80);
  t.is(
    await connect(alpha.pod, bravo.app.address, 80),
    alpha.addresses.slice,
    "the host's own traffic takes the tunnel",
  );

  t.is(await alpha.daemon.stop(), 0);
  await isOpen("after it has stopped");
  t.is(await connect(alpha.pod, bravo.app.address, 80), undefined);
  t.deepEqual(await watch.finish(), []);
  t.not(await kernelState(alpha.pod), before);
  await alpha.cli("cleanup", "--state-dir", alpha.files.state).succeeds();
  await isOpen("after cleanup");
  t.is(await kernelState(alpha.pod), before);
  t.like(await Promise.all(sessions.map((session) => session.stop())), [{ whole: true }, { whole: true }]);
});
