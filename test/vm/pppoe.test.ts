import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { connect, serve, transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { stoppedSites } from "../support/lab.ts";
import { untilCarriedBy } from "../support/paths.ts";
import test from "../support/serial.ts";

const linkOptions = ["noauth", "noipv6", "noccp", "nodefaultroute", "mtu 1492", "mru 1492"];

/** Turns the site's net2 into a line whose provider takes PPPoE on VLAN 7. Each session gets another address. */
async function pppoeLine(site) {
  const { internet, providerDevice } = site.wan("net2");
  for (const [host, device] of [
    [site.pod, "net2"],
    [internet, providerDevice],
  ])
    await host.ip(`address flush dev ${device}`, `link add link ${device} name vlan7 up type vlan id 7`);
  const options = join(site.folder, "pppoe-server-options");
  writeFileSync(options, `${linkOptions.join("\n")}\n`);
  internet.start(["pppoe-server", "-F", "-I", "vlan7", "-L", "198.18.2.1", "-R", "198.18.2.2", "-O", options]);
  return async function dial() {
    const words = ["plugin pppoe.so", "nic-vlan7", "ifname dsl", "nodetach", "noipdefault", ...linkOptions];
    const pppd = site.pod.start(["pppd", ...words.flatMap((option) => option.split(" "))]);
    await pppd.prints(/remote IP address/);
    return { address: /local +IP address (\S+)/.exec(pppd.output)[1], hangUp: () => pppd.stop() };
  };
}

test("a PPPoE session on a VLAN carries the LAN and a slice, with a default route or none, and after a redial", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  const dial = await pppoeLine(bravo);
  const net1 = bravo.wan("net1");
  bravo.annotate([
    { name: "red", interface: "net0", ipAddress: bravo.addresses.slice },
    { name: "office", interface: "net3", ipAddress: bravo.addresses.lan },
  ]);
  const track = { targets: [beacon.ipv4] };
  bravo.configure({
    wans: { dsl: { metric: 1, uploadKbps: 10_000, track }, net1: { metric: 2, nextHop: net1.nextHop, track } },
  });
  await serve(internet, 7000);
  const assertCarriedBy = async (device, address) => {
    await bravo.until(`its LAN is on ${device}`, (status) => activeWan(status) === device);
    t.is(await connect(bravo.lan.host, beacon.ipv4, 7000), address);
    await untilCarriedBy(bravo, device);
    const filter = `udp and src ${address} and greater 1200`;
    const captures = await Promise.all(
      alpha.uplinks.map((uplink) => Capture.start(internet, uplink.providerDevice, filter)),
    );
    t.true(await transfersWhole(bravo.app.host, alpha.app, 100_000));
    await until(`the slice's packets to come from ${address}`, () =>
      captures.some(({ packets }) => packets.length >= 50),
    );
    await Promise.all(captures.map((capture) => capture.stop()));
  };

  const first = await dial();
  await bravo.pod.ip("route add default dev dsl metric 500");
  await alpha.start();
  await bravo.start();
  await assertCarriedBy("dsl", first.address);
  await first.hangUp();
  await assertCarriedBy("net1", net1.address);

  const second = await dial();
  t.not(second.address, first.address);
  t.is(await bravo.pod.run("ip", "route", "show", "default", "dev", "dsl"), "");
  await assertCarriedBy("dsl", second.address);
  t.regex(await bravo.pod.run("tc", "qdisc", "show", "dev", "dsl"), /htb 5347:.*fq_codel/s);

  // The provider tells no sender that a packet is too long, and has not clamped the MSS.
  await internet.nft(`table ip silence {
    chain out { type filter hook output priority 0; icmp type destination-unreachable drop; }
  }`);
  const far = await internet.lab.host("far");
  await internet.lab.link(
    { host: internet, device: "far", addresses: ["198.18.9.1/24"] },
    { host: far, device: "eth0", addresses: ["198.18.9.2/24"], via: "198.18.9.1" },
  );
  await serve(far, 7001, "yes | head -c 50001");
  const download = ["socat", "-T", "10", "-u", "TCP:198.18.9.2:7001,connect-timeout=5", "-"];
  t.is((await bravo.lan.host.run(...download)).length, 50_001, "full segments reach the LAN");
});
