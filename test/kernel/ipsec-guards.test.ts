// A tunnel's subnets never pass a WAN in clear text. No peer answers here, and the internet has their addresses.
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { connect, pings, serve } from "../../deploy/lab/traffic.ts";
import { ipsecSite, sharedKey } from "../support/ipsec-resources.ts";
import { afterPass, codes, kernelState, oneSite, writeDocuments } from "../support/lab.ts";
import { sdewan } from "../support/offline.ts";
import test from "../support/serial.ts";
import { watchDevice } from "../support/wire.ts";

const remote = { subnet: "172.20.0.0/16", address: "172.20.0.10" };

test("nothing passes in clear text, whichever of the tunnel, its resource, the daemon and a guard is gone", async (t) => {
  const { internet, site } = await oneSite(t, { wans: 1 });
  const wan = site.wan("net1");
  await internet.ip(`address add ${remote.address}/32 dev lo`);
  await Promise.all([serve(site.lan.host, 7000), serve(site.pod, 7001)]);
  const before = await kernelState(site.pod);
  const others = [
    sdewan("Mwan3Policy", "first", { members: [{ network: "net1" }] }),
    sdewan("Mwan3Rule", "remote", { dest_ip: remote.subnet, policy: "first" }),
    sdewan("CNFNAT", "in", { src: "net1", proto: "tcp", src_dport: 7000, dest_ip: site.lan.address }),
    sdewan("FirewallZone", "wan", { network: ["net1"], input: "ACCEPT", masq: "1" }),
  ];
  const write = (...tunnels) => writeDocuments(join(site.files.resources, "ipsec.yaml"), [...others, ...tunnels]);
  const office = (more) =>
    ipsecSite("office", { local_subnet: "192.168.10.0/24", remote_subnet: remote.subnet, ...more });

  /** How many of the site's three senders are seen on a way out. */
  const leaks = async () => {
    const watches = await Promise.all([
      watchDevice(internet, wan.providerDevice, wan.address, `dst ${remote.address}`),
      watchDevice(site.node.host, "eth0", site.addresses.cluster, `dst ${remote.address}`),
    ]);
    const senders = [site.lan.host, site.app.host, site.pod];
    await Promise.all(senders.map((host, index) => pings(host, remote.address, "-s", String(100 + index))));
    const packets = (await Promise.all(watches.map((watch) => watch.finish()))).flat();
    return new Set(packets.map(({ bytes }) => bytes.length)).size;
  };
  const isLetIn = (port) =>
    internet
      .start(["socat", "-u", `TCP4:${wan.address}:${port},bind=${remote.address},connect-timeout=1`, "-"])
      .ended.then((code) => code === 0);

  write();
  await site.start();
  t.deepEqual([await leaks(), await isLetIn(7000), await isLetIn(7001)], [3, true, true], "with no tunnel");

  write(office());
  await afterPass(site);
  const arrivals = await watchDevice(site.lan.host, "eth0", site.addresses.lan, `src ${remote.address}`);
  t.deepEqual(await Promise.all([isLetIn(7000), isLetIn(7001)]), [false, false]);
  t.deepEqual(await arrivals.finish(), []);
  t.is(await leaks(), 0);
  t.true(await pings(site.lan.host, beacon.ipv4));
  t.is(await connect(internet, wan.address, 7000), wan.nextHop);
  const explained = await site.get(`/v1/explain?source=${site.lan.address}&destination=${remote.address}`);
  t.regex(explained.steps.at(-1), /IpsecSite\/office.*(is down|does not run)/);

  write(office({ remote_subnet: "172.20.0.0/61" }));
  await afterPass(site);
  const told = [await site.status(), await site.get("/v1/plan")];
  t.true(codes(told[0]).includes("value-invalid"));
  await site.daemon.stop("SIGKILL");
  t.false(JSON.stringify([told, site.daemon.output]).includes(sharedKey));
  t.is(await leaks(), 0, "with no daemon");
  await site.start();
  t.is(await leaks(), 0, "after a restart on the bad edit");
  await site.daemon.stop();

  const table = join(site.folder, "table.nft");
  await site.pod.run("sh", "-ec", `nft list table inet slicegate >${table}; nft delete table inet slicegate`);
  t.is(await leaks(), 0, "with routing alone");
  await site.pod.ip("route flush table 21900");
  t.true((await leaks()) > 0, "with neither guard");
  await site.pod.run("nft", "-f", table);
  t.is(await leaks(), 0, "with the firewall alone");

  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  t.is(await kernelState(site.pod), before);
});
