// Uplinks as providers deliver them.
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { connect, pings, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { advertise } from "../support/advert.ts";
import { afterPass, codes, oneSite, writeDocuments } from "../support/lab.ts";
import { callAll, serveMirror } from "../support/multi-wan.ts";
import { sdewan } from "../support/offline.ts";
import { plainHost, track, untilActive } from "../support/plain-host.ts";
import test from "../support/serial.ts";
import { leaseAddresses, serveLease } from "../support/services.ts";

const seenAs = async (host, call = {}) => (await callAll(host, [call]))[0];
const untilOnline = (site, count) =>
  site.until("its WANs answer", ({ wans }) => wans.length === count && wans.every(({ rttMs }) => rttMs > 0));

/** Two TUN devices joined back to back, which like PPP have no link layer. */
async function dial(site, internet, device, address) {
  const socket = join(site.folder, device);
  const tun = (name) => `TUN,tun-name=${name},iff-no-pi,iff-up`;
  internet.start(["socat", tun(device), `UNIX-LISTEN:${socket},type=5`]);
  site.pod.start(["socat", tun(device), `UNIX-CONNECT:${socket},type=5,retry=100,interval=0.05`]);
  await until("the provider's end", () =>
    internet.ip(`address add 10.64.64.64 peer 198.51.100.9 dev ${device}`).then(() => true),
  );
  await until("the site's end", () => site.pod.ip(`address add ${address} dev ${device}`).then(() => true));
}

for (const [kind, address] of [
  ["a peer address", "198.51.100.9 peer 10.64.64.64"],
  ["no peer", "198.51.100.9/32"],
])
  test(`a link with no ARP, no default route and ${kind} is dialled late, and takes over`, async (t) => {
    const { internet, site } = await plainHost(t);
    await site.pod.ip("link delete net2");
    site.configure({ wans: { net1: { track }, ppp0: { track } }, lans: ["net3"] });
    await Promise.all([serveMirror(internet, 80), site.start()]);
    t.deepEqual(codes(await site.status()), ["device-missing", "wan-offline"]);
    await dial(site, internet, "ppp0", address);
    await site.wan("net1").dropSilently();
    await untilActive(site, "ppp0");
    t.deepEqual([await seenAs(site.lan.host), await seenAs(site.pod)], ["198.51.100.9", "198.51.100.9"]);
  });

for (const source of ["a default route", "the settings", "a default route, with its address on lo"])
  test(`IPv4 goes by an IPv6 next hop from ${source}, which is probed`, async (t) => {
    const { internet, site } = await plainHost(t);
    const { address, providerDevice } = site.wan("net1");
    await internet.ip(
      `address flush dev ${providerDevice} scope global`,
      `address add fe80::1/64 dev ${providerDevice}`,
      `route add ${address} via inet6 fe80::2 dev ${providerDevice}`,
    );
    await site.pod.ip(
      "address flush dev net1 scope global",
      "address add fe80::2/64 dev net1",
      `address add ${address}/32 dev ${source.endsWith("lo") ? "lo" : "net1"}`,
      ...(source === "the settings" ? [] : ["route add 0.0.0.0/0 via inet6 fe80::1 dev net1"]),
    );
    site.configure({
      wans: { net1: source === "the settings" ? { nextHop: "fe80::1" } : {}, net2: { track } },
      lans: ["net3"],
    });
    await Promise.all([serveMirror(internet, 80), site.start()]);
    t.like(await untilOnline(site, 2), { wans: [{ family: "ipv4", nextHop: "fe80::1" }] });
    t.is(await seenAs(site.lan.host), address);
    await site.wan("net1").dropSilently();
    await untilActive(site, "net2");
  });

test("a delegated prefix keeps its addresses on its link-local WAN, and is masqueraded on another", async (t) => {
  const { internet, site } = await plainHost(t, { ipv6: true });
  const [first, second] = site.uplinks;
  const [own, host, unique] = ["2001:db8:a::1", "2001:db8:a::10", "fd00:1::10"];
  await internet.ip(
    `address add fe80::1/64 dev ${first.providerDevice}`,
    `route add 2001:db8:a::/56 via fe80::2 dev ${first.providerDevice}`,
  );
  await site.pod.ip(
    `address delete ${first.ipv6.address}/64 dev net1`,
    "address add fe80::2/64 dev net1",
    `address add ${own}/64 dev net3`,
    "route add ::/0 via fe80::1 dev net1 metric 1",
    `route add ::/0 via ${second.ipv6.nextHop} metric 2`,
  );
  await site.lan.host.ip(`address add ${host}/64 dev eth0`);
  await Promise.all([serveMirror(internet, 80), site.start()]);
  await untilOnline(site, 4);
  const seen = () =>
    callAll(
      site.lan.host,
      [host, unique].map((from) => ({ to: beacon.ipv6, from })),
    );
  t.deepEqual(await seen(), [host, own]);
  t.deepEqual(codes(await site.status()), []);
  t.false(await pings(internet, host), "the WAN starts nothing");

  // The other WAN has the only default route now, and must not be taken for the prefix's own.
  await site.pod.ip("route delete ::/0 via fe80::1 dev net1");
  await first.dropSilently();
  await site.until("IPv6 has moved", ({ wans }) => wans.find(({ name }) => name === "net2_6").active);
  await afterPass(site);
  t.deepEqual(await seen(), [second.ipv6.address, second.ipv6.address]);
});

test("turning IPv6 forwarding on leaves the host's other devices listening to routers, also those that come later", async (t) => {
  const { site } = await plainHost(t, { ipv6: true });
  await site.pod.sysctl({ "net/ipv6/conf/eth0/accept_ra": 1, "net/ipv6/conf/default/accept_ra": 1 });
  await site.pod.ip(`route add ::/0 via ${site.wan("net1").ipv6.nextHop} metric 1`);
  await site.start();
  await afterPass(site);
  const late = await site.pod.lab.host("late");
  await site.pod.lab.link({ host: site.pod, device: "late0" }, { host: late, device: "eth0" });
  for (const [router, device] of [
    [site.node.host, "eth0"],
    [late, "late0"],
  ])
    t.true(
      await until(`a route by ${device}`, async () => {
        await advertise(router);
        return (await site.pod.run("ip", "-6", "route", "show", "default", "dev", device)).includes("proto ra");
      }),
    );
});

/** Puts each WAN behind a router of its own that masquerades. `join` links the WAN's device to that router's `lan`. */
async function behindRouters({ lab, internet, site }, addresses, join) {
  return Promise.all(
    site.uplinks.map(async (uplink, index) => {
      const { device, providerDevice, address, nextHop } = uplink;
      const [own, hop] = addresses[index];
      const router = await lab.host(`router-${device}`);
      await site.pod.ip(`link delete ${device}`);
      await lab.link(
        { host: router, device: "air", addresses: [`${address}/29`], via: nextHop },
        { host: internet, device: providerDevice, addresses: [`${nextHop}/29`] },
      );
      await join(
        { host: site.pod, device, addresses: [`${own}/24`] },
        { host: router, device: "lan", addresses: [`${hop}/24`] },
      );
      await router.sysctl({ "net/ipv4/ip_forward": 1 });
      await router.nft(
        'table ip nat { chain out { type nat hook postrouting priority 100; oifname "air" masquerade; }; }',
      );
      await site.pod.ip(`route add default via ${hop} dev ${device} metric ${index + 1}`);
      return router;
    }),
  );
}

test("two WANs on one switch and subnet each answer ARP for their own address alone", async (t) => {
  const built = await plainHost(t);
  const { lab, site } = built;
  const hub = await lab.host("switch");
  await hub.ip("link add br0 up type bridge");
  const addresses = [
    ["192.168.1.11", "192.168.1.1"],
    ["192.168.1.12", "192.168.1.2"],
  ];
  let ports = 0;
  const routers = await behindRouters(built, addresses, async (...ends) => {
    for (const end of ends) {
      const device = `port${ports++}`;
      await lab.link(end, { host: hub, device });
      await hub.ip(`link set ${device} master br0`);
    }
  });
  await site.start();
  await untilOnline(site, 2);
  const links = JSON.parse(await site.pod.run("ip", "-json", "link", "show"));
  for (const [index, router] of routers.entries()) {
    const replies = await router.run("busybox", "arping", "-b", "-c", "1", "-w", "1", "-I", "lan", addresses[index][0]);
    const { address: mac } = links.find(({ ifname }) => ifname === `net${index + 1}`);
    t.deepEqual(
      [...replies.matchAll(/\[(.+?)\]/g)].map(([, one]) => one.replace(/\b(\w)\b/g, "0$1")),
      [mac],
    );
    t.true(await pings(router, addresses[index][0]));
  }
});

test("two modems that hand out one address are told apart, for the LAN, the host and who calls in", async (t) => {
  const built = await plainHost(t);
  const { lab, internet, site } = built;
  const lease = ["192.168.8.100", "192.168.8.1"];
  const modems = await behindRouters(built, [lease, lease], (one, other) => lab.link(one, other));
  await Promise.all([serveMirror(internet, 80), serve(site.pod, 22, "echo ssh"), site.start()]);
  await untilOnline(site, 2);
  const both = async () => [await seenAs(site.lan.host), await seenAs(site.pod)];
  const [first, second] = site.uplinks.map(({ address }) => [address, address]);
  t.deepEqual(await both(), first);
  for (const modem of modems) t.is(await connect(modem, lease[0], 22), "ssh");

  await site.wan("net1").dropSilently();
  await untilActive(site, "net2");
  t.deepEqual(await both(), second);
  await site.pod.ip("link set net1 down");
  await afterPass(site);
  t.deepEqual(await both(), second);
  t.like(await site.status(), { wans: [{ state: "offline" }, { state: "online" }] });
});

/** The MSS that each end of a new connection sends with. */
async function segmentSizes(client, server, address, port, serverPort = port) {
  const mss = "print(link.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG), flush=True)";
  const listener = server.start([
    "python3",
    "-c",
    `import socket; s = socket.create_server(("", ${serverPort})); print("up", flush=True); link = s.accept()[0]; ${mss}`,
  ]);
  await listener.prints(/up/);
  const own = await client.run(
    "python3",
    "-c",
    `import socket; link = socket.create_connection(("${address}", ${port}), 5); ${mss}`,
  );
  return [own, (await listener.succeeds()).replace("up", "")].map(Number);
}

test("the MSS follows a lease's MTU in both directions, for connections that go out and that come in", async (t) => {
  const { internet, site } = await oneSite(t);
  const [first] = site.uplinks;
  await serveLease(first, { ...first, mtu: 1400 });
  await leaseAddresses(site, [{ name: "office", interface: "net3" }]);
  writeDocuments(join(site.files.resources, "sdewan.yaml"), [
    sdewan("CNFNAT", "web", { target: "DNAT", src: "net1", proto: "tcp", src_dport: "81", dest_ip: site.lan.address }),
  ]);
  await site.start();
  await untilActive(site, "net1");
  // Less 12 bytes of TCP timestamps.
  const sizes = [1348, 1348];
  t.deepEqual(await segmentSizes(site.lan.host, internet, beacon.ipv4, 80), sizes);
  t.deepEqual(await segmentSizes(internet, site.lan.host, first.address, 81), sizes);
});

test("a LAN reaches a forward by the WAN's address, unless its zone refuses, and its other traffic is not taken", async (t) => {
  const { internet, site } = await oneSite(t);
  const { lan, app } = site;
  const [first, second] = site.uplinks;
  const server = "192.168.10.80";
  const resources = [
    sdewan("FirewallZone", "wan", { network: ["net1", "net2"] }),
    sdewan("FirewallDNAT", "web", { src: "wan", src_dport: "8080", dest_ip: server, dest_port: "80", proto: "tcp" }),
  ];
  const apply = (...more) => writeDocuments(join(site.files.resources, "sdewan.yaml"), [...resources, ...more]);
  apply();
  await lan.host.ip(`address add ${server}/24 dev eth0`);
  await Promise.all([serve(lan.host, 80), serve(internet, 8080, "echo far"), site.start()]);
  await untilPings(lan.host, beacon.ipv4);
  t.is(await connect(lan.host, first.address, 8080), site.addresses.lan);
  t.is(await connect(app.host, second.address, 8080), app.address);
  t.is(await connect(lan.host, beacon.ipv4, 8080), "far");
  const { steps } = await site.get(
    `/v1/explain?source=${lan.address}&destination=${first.address}&protocol=tcp&port=8080`,
  );
  t.regex(steps.join(" "), /FirewallDNAT\/web sends it to 192.168.10.80.*masqueraded/);

  const remoteservice = "198.18.0.7";
  apply(
    sdewan("CNFService", "shop", { fullname: server, port: "80", dport: "8081" }),
    sdewan("CNFLocalService", "cache", { localservice: server, localport: "80", remoteservice, remoteport: "443" }),
  );
  await Promise.all([afterPass(site), internet.ip(`route add ${remoteservice} via ${first.address}`)]);
  t.is(await connect(lan.host, first.address, 8081), site.addresses.lan);
  t.is(await connect(lan.host, remoteservice, 443), site.addresses.lan);
  t.is(await connect(internet, first.address, 8081), first.nextHop);
  t.is(await connect(internet, remoteservice, 443), undefined, "a local service is closed to the WANs");

  apply(sdewan("FirewallZone", "guests", { network: ["net0", "net3"], forward: "REJECT" }));
  await afterPass(site);
  t.is(await connect(app.host, second.address, 8080), undefined);
  t.is(await connect(lan.host, first.address, 8080), site.addresses.lan);
});
