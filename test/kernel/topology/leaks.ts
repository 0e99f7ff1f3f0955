// A LAN's traffic stays off the WANs when a guard is removed.
import { readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../../deploy/lab/capture.ts";
import { pings, untilPings } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import { explain, setOptions, writeOptions } from "../../support/chain.ts";
import { udpFlow } from "../../support/flows.ts";
import { afterPass, codes } from "../../support/lab.ts";
import { cloud, cloudLan, east, internet, sendRaw, setAll, shares, web } from "../../support/running-chain.ts";
import { testOnce } from "../../support/serial.ts";
import { watchDevice } from "../../support/wire.ts";

testOnce("a LAN's traffic for a peer's exit stays off the default route without nftables, or routes", async (t) => {
  await setAll({ cloud: { exit: true } });
  const policies = { inspected: { members: [{ slice: "red", peer: "cloud" }] } };
  const rules = [{ source: "192.168.1.0/24", policy: "inspected" }];
  await setOptions(east, { share: shares.east }, { policies, rules });
  await untilPings(east.lan.host, web.address);

  // No policy steers this connection, and only the default route leads back to its source.
  const far = "198.18.0.1";
  await east.node.host.ip(`address add ${far}/32 dev lo`, `route add 192.168.1.0/24 via ${east.addresses.cluster}`);
  await east.pod.run("sh", "-c", "echo 2 > /proc/sys/net/ipv4/conf/eth0/rp_filter");
  t.true(await pings(east.node.host, east.lan.address, "-I", far), "what has no WAN still passes");
  t.like(await explain(east, far, east.lan.address, 80, "&interface=eth0"), { outcome: "routed" });

  const flow = await udpFlow(east.lan.host, { ...web, port: 7400 }, { intervalMs: 5, lingerMs: 0 });
  const filter = "udp dst port 7400";
  const leakedSources = async () => {
    const watches = await Promise.all([
      ...east.uplinks.map(({ providerDevice, address }) => watchDevice(internet, providerDevice, address, filter)),
      watchDevice(east.node.host, "eth0", east.addresses.cluster, filter),
    ]);
    const sent = await Capture.start(east.pod, "net3", filter);
    await until("the flow to send more", () => sent.packets.length > 5);
    const [, ...seen] = await Promise.all([sent.stop(), ...watches.map((watch) => watch.finish())]);
    return [...new Set(seen.flat().map(({ source }) => source))];
  };
  east.daemon.signal("SIGSTOP");
  t.teardown(() => east.daemon.signal("SIGCONT"));
  const table = await east.pod.run("nft", "list", "table", "inet", "slicegate");
  const found = {};
  await east.pod.nft("flush ruleset");
  found.noFilter = await leakedSources();
  // Any NAT chain makes the kernel translate open connections again, as it does while a repair is being prepared.
  await east.pod.nft("table ip other { chain out { type nat hook postrouting priority 0; oif lo masquerade; }; }");
  found.onlyNat = await leakedSources();
  t.true(await pings(east.pod, east.lan.address), "the host still reaches its LAN");
  await east.pod.start(["nft", "-f", "-"], { input: `delete table ip other\n${table}` }).succeeds();
  await east.pod.ip("route flush table all protocol 83");
  found.noRoutes = await leakedSources();
  await east.pod.ip("rule flush protocol 83");
  found.noRules = await leakedSources();
  await east.pod.nft("flush ruleset");
  found.nothing = await leakedSources();
  t.deepEqual(found, { noFilter: [], onlyNat: [], noRoutes: [], noRules: [], nothing: [east.lan.address] });

  east.daemon.signal("SIGCONT");
  await flow.flows();
  await flow.stop();
});

testOnce("a shared LAN's traffic for the slice never leaves in clear text, whatever goes away", async (t) => {
  await setAll({ cloud: { share: [{ subnet: cloudLan }] }, east: { routes: { cloud: [cloudLan] } } });
  // With no attachment, only the shared LAN can keep the slice's subnet closed.
  const annotations = readFileSync(east.files.annotations, "utf8");
  east.annotate(JSON.parse(JSON.parse(annotations.slice(annotations.indexOf("=") + 1))).interface.slice(1));
  await east.pod.ip("link delete net0");
  await afterPass(east);
  await untilPings(east.lan.host, cloud.lan.address);
  t.true(await pings(east.pod, cloud.app.address), "the gateway speaks from its address on the LAN");

  const leaks = async () => {
    const filter = `dst net 10.1.0.0/16 or dst net ${cloudLan}`;
    const watches = await Promise.all([
      ...east.uplinks.map(({ providerDevice, address }) => watchDevice(internet, providerDevice, address, filter)),
      watchDevice(east.node.host, "eth0", east.addresses.cluster, filter),
    ]);
    for (const address of [cloud.app.address, cloud.lan.address]) await sendRaw(east.lan.host, address, "secret");
    return (await Promise.all(watches.map((watch) => watch.finish()))).flat().length;
  };
  const withoutEachGuard = async () => {
    east.daemon.signal("SIGSTOP");
    const [table, rules] = await Promise.all([
      east.pod.run("nft", "list", "table", "inet", "slicegate"),
      east.pod.run("ip", "rule"),
    ]);
    await east.pod.nft("delete table inet slicegate");
    const found = [await leaks()];
    const closing = rules.match(/^21390:/gm).map(() => "rule delete priority 21390");
    await east.pod.ip(...closing);
    found.push(await leaks());
    await east.pod.start(["nft", "-f", "-"], { input: table }).succeeds();
    found.push(await leaks());
    east.daemon.signal("SIGCONT");
    await afterPass(east);
    return found;
  };
  t.deepEqual(await withoutEachGuard(), [0, 2, 0], "either guard is enough, and without both it leaks");

  const file = join(east.files.resources, "red.yaml");
  renameSync(file, join(east.folder, "red.yaml"));
  writeOptions(east, {});
  await east.until("the slice has gone", ({ slices }) => slices.length === 0);
  await east.daemon.stop();
  await east.start();
  t.deepEqual(await withoutEachGuard(), [0, 2, 0]);
  t.true(await pings(east.lan.host, web.address), "it is still a LAN");
  t.true(codes(await east.status()).includes("device-closed"));
});
