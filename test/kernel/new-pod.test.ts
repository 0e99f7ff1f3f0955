// What a pod that replaces another does, in namespaces. test/long/pod.test.ts has it on a kubelet.
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { pings, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { copyKey, packCopy } from "../../gateway/store/copy.ts";
import { Store } from "../../gateway/store/store.ts";
import { keysOf, newKeys } from "../support/keys.ts";
import { codes, oneSite, stoppedSites, twoSites } from "../support/lab.ts";
import { secretsFile, untilCarriedBy } from "../support/paths.ts";
import test from "../support/serial.ts";

test("a new pod tells its neighbours of its MAC, for both families", async (t) => {
  const { site } = await oneSite(t, { ipv6: true });
  const neighbours = [site.addresses.lan, "fd00:1::1"];
  // Entries that are not confirmed by asking within this test.
  await site.lan.host.sysctl({
    "net/ipv4/neigh/eth0/delay_first_probe_time": 600,
    "net/ipv6/neigh/eth0/delay_first_probe_time": 600,
  });
  await site.lan.host.ip(
    ...neighbours.map((one) => `neigh replace ${one} lladdr 02:00:00:00:00:01 dev eth0 nud stale`),
  );
  const reached = () => Promise.all(neighbours.map((address) => pings(site.lan.host, address)));
  t.deepEqual(await reached(), [false, false]);
  await site.start();
  await until("both to be reached", async () => (await reached()).every(Boolean), 10_000);
});

test("after the init container, nothing is forwarded until the daemon's guards stand", async (t) => {
  const { site } = await oneSite(t);
  await site.node.host.ip(`address add ${beacon.ipv4}/32 dev lo`);
  await site.pod.sysctl({ "net/ipv4/ip_forward": 1 });
  t.true(await pings(site.app.host, beacon.ipv4), "unguarded, it takes the cluster network");
  await site.pod.run("sh", "deploy/image/prepare-pod.sh", "net.ipv4.ip_forward=1", "net.ipv4.conf.net1.arp_notify=1");
  t.false(await pings(site.app.host, beacon.ipv4));
  t.is(await site.pod.run("cat", "/proc/sys/net/ipv4/conf/net1/arp_notify"), "1\n");
  await site.start();
  await untilPings(site.lan.host, beacon.ipv4);
});

test("a copy of the state gives a new pod the old keys in the middle of a change, and a damaged one stops nothing", async (t) => {
  const { lab, alpha, bravo } = await twoSites(t);
  (await newKeys(lab)).giveTo(bravo);
  await bravo.until("it has both sets", (status) => keysOf(status) === "up old,up old");
  await bravo.daemon.stop();
  const seed = join(lab.folder, "seed");
  mkdirSync(seed);
  writeFileSync(join(seed, copyKey), await packCopy(new Store(bravo.files.state).copy));
  rmSync(bravo.files.state, { recursive: true });
  writeFileSync(secretsFile(bravo), "{ broken");
  await bravo.start(["--state-seed", seed]);
  t.is(keysOf(await bravo.untilGatewaysUp()), "up old,up old");
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  t.true(existsSync(join(bravo.files.state, "keys.json")));

  await bravo.daemon.stop();
  writeFileSync(join(seed, copyKey), "damaged");
  t.regex((await bravo.start(["--state-seed", seed])).output, /copy of the state .* is damaged/);
  await bravo.untilGatewaysUp();
});

test("the daemon pairs and fails over on the image's version of Node", async (t) => {
  const [, major] = /BASE=node:(\d+)/.exec(readFileSync("Dockerfile", "utf8"));
  const node = resolve(`.tools/node-${major}/bin/node`);
  const { alpha, bravo } = await stoppedSites(t);
  for (const site of [alpha, bravo]) await site.start([], ["sh", "-c", 'shift; exec "$0" "$@"', node]);
  t.deepEqual(codes(await bravo.untilGatewaysUp()), []);
  await bravo.wan("net1").dropSilently();
  await untilCarriedBy(bravo, "net2");
  await untilPings(bravo.app.host, alpha.app.address);
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  t.true(readFileSync(`/proc/${bravo.daemon.pid}/cmdline`, "utf8").startsWith(node));
  t.is(bravo.daemon.stderr, "");
});
