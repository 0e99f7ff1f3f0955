// test/long has the slower stories with stock WireGuard and with two gateways, and test/vm the kernel's WireGuard.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { startSites, untilPaired } from "../../deploy/lab/topology.ts";
import { pings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { gather, leaksIn } from "../support/gather.ts";
import { newKeys } from "../support/keys.ts";
import { childrenOf } from "../support/lab.ts";
import { addSettings, pathsOf, untilSettled } from "../support/paths.ts";
import { withoutFlapHold } from "../support/multi-wan.ts";
import test from "../support/serial.ts";
import { markerFlags, watchForClearText } from "../support/wire.ts";
import {
  besideStock,
  expectedEngine,
  keysIn,
  processStatus,
  stoppedWireGuardSites,
  wireGuard,
} from "../support/wireguard.ts";
import { carriesBothWays, changesKeysWithNoLoss, leaksNothing, survivesCut } from "../support/wireguard-stories.ts";

test("two sites pair by WireGuard, fail over, change keys, restart, refuse a wrong key and leak nothing", async (t) => {
  const { lab, alpha, bravo } = await stoppedWireGuardSites(t);
  for (const site of [alpha, bravo]) {
    addSettings(site, { paths: { returnAfterMs: 0 } });
    withoutFlapHold(site);
  }
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);
  const engine = await expectedEngine(lab);
  t.like((await bravo.status()).gateways, [
    { type: "Wireguard", mtu: 1300, certificateExpires: undefined, paths: [{ engine }, { engine }] },
  ]);
  await carriesBothWays(t, alpha, bravo);

  await leaksNothing(t, bravo, alpha, async (reaches) => {
    await survivesCut(t, bravo, alpha);
    await changesKeysWithNoLoss(t, lab, alpha, bravo);
    t.deepEqual(
      (await bravo.get("/v1/events")).events.filter(({ type }) => type === "repair"),
      [],
    );
    t.regex(await bravo.pod.run("ip", "link", "show", "slg1"), /mtu 1300/);

    const { privateKey } = keysIn(bravo);
    const children =
      engine === "wireguard-go"
        ? childrenOf(bravo.daemon).filter((pid) => readFileSync(`/proc/${pid}/comm`, "utf8") === "wireguard-go\n")
        : [];
    t.is(children.length, engine === "wireguard-go" ? 2 : 0);
    for (const pid of children)
      t.like(processStatus(pid), { Uid: "65534\t65534\t65534\t65534", CapPrm: "0000000000001000", NoNewPrivs: "1" });
    const { files } = await gather(bravo, [...bravo.inputFlags, "--state-dir", bravo.files.state]);
    const stored = await until("the new key to be stored", () => {
      const text = readFileSync(join(bravo.files.state, "keys.json"), "utf8");
      return text.includes(privateKey) && text;
    });
    t.deepEqual(leaksIn({ ...files, log: bravo.daemon.output, stored }, [privateKey]), ["stored"]);

    await bravo.daemon.stop("SIGKILL");
    if (engine === "wireguard-go") await until("wireguard-go to end with its daemon", async () => !(await reaches()));
    await bravo.start();
    await untilPaired(alpha, bravo);
    t.true(await reaches());

    (await newKeys(lab, [...wireGuard, "--revoke", "--force"])).giveTo(bravo);
    await bravo.until("it names a wrong key", (status) =>
      pathsOf(status).every(({ reason }) => /wrong key/.test(reason)),
    );
    t.false(await reaches());
  });

  await Promise.all([alpha.daemon.stop(), bravo.daemon.stop("SIGKILL")]);
  await bravo.pod.run(...bravo.host, ...slicegate("cleanup", "--state-dir", bravo.files.state));
  t.notRegex(await bravo.pod.run("ip", "link"), /slg/);
  t.deepEqual(
    readdirSync(join(lab.folder, "run"), { recursive: true }).filter((name) => /slg\d+-/.test(name)),
    [],
  );

  // With the guards gone, the same watch does see the slice's packets.
  await bravo.pod.sysctl({ "net/ipv4/ip_forward": 1 });
  const watch = await watchForClearText(bravo);
  await pings(bravo.app.host, alpha.app.address, ...markerFlags);
  t.true((await watch.finish()).includes(`${bravo.app.address} > ${alpha.app.address}`));
});

// Each role runs with other capabilities: the fewest that the daemon starts with, and the chart's.
const fewest = "-all,+net_admin,+net_raw,+setuid,+setgid";
for (const [role, capabilities] of [
  ["Server", fewest],
  ["Client", `${fewest},+net_bind_service,+setpcap,+kill`],
])
  test(`as the ${role.toLowerCase()}, it pairs with stock WireGuard that is set up as upstream's pod is`, async (t) => {
    const { site, peer } = await besideStock(t, role, ["setpriv", "--no-new-privs", "--bounding-set", capabilities]);
    await leaksNothing(t, site, peer, () => carriesBothWays(t, site, peer));
    t.true(await pings(peer.pod, role === "Server" ? "10.1.255.1" : "10.1.255.2"));
    t.like(pathsOf(await site.status()), [{ wan: "net1", state: "up" }]);
    await site.daemon.stop();
    t.false(await pings(peer.app.host, site.app.address));
  });
