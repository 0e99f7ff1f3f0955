// How live tunnels are routed and filtered. test/long runs these in user space, and test/vm with ESP in the kernel.
import ava from "ava";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { Site } from "../../deploy/lab/site.ts";
import { connect, pings, serve, transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import {
  charonOf,
  lanConnection,
  loadPeer,
  setTunnels,
  siteLan,
  startPeer,
  tunnelTo,
  untilTunnel,
} from "./ipsec-peers.ts";
import { afterPass, kernelState } from "./lab.ts";
import { sdewan } from "./offline.ts";
import test from "./serial.ts";
import { markerFlags, marker, watchDevice } from "./wire.ts";

const port = 7000;

/** An edge's connection, as SDEWAN's overlay controller writes it. */
const overlayEdge = {
  local_subnet: undefined,
  local_sourceip: "%config",
  remote_subnet: "0.0.0.0/0",
  local_updown: "/etc/updown_oip",
};

/** The peer's end of such a connection. */
function givingAddress(addrs) {
  return { connection: { pools: "edges" }, child: { remote_ts: "dynamic" }, pools: { edges: { addrs } } };
}

/** Resolves once a call is answered, and the server has seen this source. */
function untilCalls(from, to, source) {
  return until(`${to} to see ${source}`, async () => (await connect(from, to, port)) === source, 60_000);
}

/** Watches the WANs and the cluster network for the inner addresses and for the marker. The result gives those packets. */
async function watchWans(site) {
  const watches = await Promise.all([
    ...site.uplinks.map(({ internet, providerDevice, address }) => watchDevice(internet, providerDevice, address)),
    watchDevice(site.node.host, "eth0", site.addresses.cluster),
  ]);
  const isInner = (address) => /^(172\.20|192\.168|10\.9)\./.test(address);
  return async () =>
    (await Promise.all(watches.map((watch) => watch.finish())))
      .flat()
      // MOBIKE tries each of the other end's addresses, those on its LAN too.
      .filter(({ bytes }) => !(bytes[9] === 17 && bytes.readUInt16BE(22) === 4500 && !bytes.includes(marker)))
      .filter(({ source, destination, bytes }) => isInner(source) || isInner(destination) || bytes.includes(marker))
      .map(({ source, destination }) => `${source} > ${destination}`);
}

/** Defines the tests, which share one site and one peer. `esp` is what the site's status must say. */
export function testIpsecRouting(esp) {
  const lab = new Lab();
  let site, peer, untouched;
  const inKernel = esp === "kernel" ? test : () => undefined;

  /** Replaces both ends, and waits until the site's end is up. */
  async function link(resources, peersEnd) {
    setTunnels(site);
    await afterPass(site);
    await loadPeer(peer, peersEnd);
    setTunnels(site, ...resources);
    await untilTunnel(site, peer, { state: "up" }, 60_000);
    await afterPass(site);
  }

  ava.before(async () => {
    const internet = await buildInternet(lab);
    [site, peer] = await Promise.all([Site.build(internet, "alpha", 0), startPeer(internet, "office", 0)]);
    await Promise.all([peer.lan.host, peer.host, site.lan.host].map((host) => serve(host, port)));
    untouched = await kernelState(site.pod);
    await site.start();
  });
  ava.after.always(() => lab.close());

  test("IPsec: a policy-based tunnel carries both ways past a policy and a zone, clamped and shaped", async (t) => {
    await link([
      tunnelTo(peer),
      sdewan("CNFNAT", "web", {
        target: "DNAT",
        src: "ipsec_slg",
        proto: "tcp",
        src_dip: site.addresses.lan,
        src_dport: 8080,
        dest_ip: site.lan.address,
        dest_port: port,
      }),
      sdewan("Mwan3Rule", "steal", { dest_ip: peer.subnet, policy: "unreachable" }),
      sdewan("FirewallZone", "wan", { network: ["net1", "net2"], input: "DROP", forward: "REJECT", masq: "1" }),
      sdewan("FirewallRule", "closed", { src: "wan", dest: "*", proto: "tcp", dest_port: 7001, target: "REJECT" }),
    ]);
    t.is((await site.status()).ipsec.esp, esp);
    const clearText = await watchWans(site);
    const syns = await watchDevice(peer.lan.host, "eth0", "172.20.0.1", `src ${site.lan.address} and tcp[13] == 2`);
    t.is(await connect(site.lan.host, peer.lan.address, port), site.lan.address);
    const mss1360 = Buffer.from([2, 4, 0x05, 0x50]);
    t.true((await syns.finish())[0].bytes.includes(mss1360));
    t.is(await connect(site.pod, peer.lan.address, port), site.addresses.lan);
    t.is(await connect(peer.lan.host, site.lan.address, port), peer.lan.address);
    t.is(await connect(peer.lan.host, site.addresses.lan, 8080), peer.lan.address);
    await serve(site.lan.host, 7001);
    t.is(await connect(peer.lan.host, site.lan.address, 7001), undefined);
    t.true(await pings(peer.lan.host, site.addresses.lan, ...markerFlags));
    t.deepEqual(await clearText(), []);

    const shapedBytes = async () =>
      Number(
        /Sent (\d+)/.exec(await site.pod.run("sh", "-c", "tc -s class show dev net1 | grep -A1 'htb [0-9a-f]*:3 '"))[1],
      );
    const before = await shapedBytes();
    t.true(await transfersWhole(site.lan.host, peer.lan, 200_000));
    t.true((await shapedBytes()) - before > 200_000);
    t.like(await site.get(`/v1/explain?source=${site.lan.address}&destination=${peer.lan.address}`), {
      outcome: "ipsec",
    });
    const called = (address) => site.get(`/v1/explain?source=${peer.lan.address}&destination=${address}`);
    t.like(await called(site.lan.address), { outcome: "routed" });
    t.regex((await called(site.addresses.cluster)).steps.at(-1), /^No IPsec tunnel that is up has/);
    t.true((await site.get("/v1/plan")).inSync);
  });

  test("IPsec: a route-based tunnel carries what is routed to vti_ADDRESS, also after a WAN is cut", async (t) => {
    const connections = [lanConnection(peer, { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0", mark: "42" })];
    const device = `vti_${peer.address}`;
    await link([
      tunnelTo(peer, { type: "VTI-based", connections }),
      sdewan("CNFRoute", "office", { dst: peer.subnet, dev: device }),
    ]);
    t.regex(
      await site.pod.run("ip", "route", "get", peer.lan.address),
      new RegExp(`dev ${esp === "kernel" ? device : "ipsec0"} `),
    );
    t.is(await connect(site.lan.host, peer.lan.address, port), site.lan.address);
    t.is(await connect(peer.lan.host, site.lan.address, port), peer.lan.address);
    t.is(await connect(site.lan.host, peer.address, port), site.wan("net1").address);

    await site.wan("net1").dropSilently();
    await untilTunnel(site, peer, { state: "up", wan: "net2" }, 60_000);
    await untilCalls(site.lan.host, peer.lan.address, site.lan.address);
    await site.wan("net1").restore();
    await site.until(
      "net1 is back",
      ({ interfaces }) => interfaces.find(({ active }) => active)?.name === "net1",
      60_000,
    );
  });

  test("IPsec: a tunnel for everything takes the LAN's traffic, or that of a virtual address", async (t) => {
    const child = { local_ts: "172.20.0.0/16" };
    await link([tunnelTo(peer, { connections: [lanConnection(peer, { remote_subnet: "0.0.0.0/0" })] })], { child });
    t.is(await connect(site.lan.host, peer.lan.address, port), site.lan.address);
    t.is(await connect(site.lan.host, peer.address, port), undefined);
    t.is(await connect(site.app.host, peer.address, port), site.wan("net1").address);

    const virtual = "10.9.0.5";
    await link(
      [
        tunnelTo(peer, { connections: [lanConnection(peer, overlayEdge)] }),
        sdewan("CNFRouteRule", "lan", { src: siteLan, table: "cnf" }),
        sdewan("CNFRoute", "office", { dst: peer.subnet, dev: `#${virtual}`, table: "cnf" }),
        sdewan("CNFNAT", "office", { target: "SNAT", dest: "#source", src_dip: virtual }),
      ],
      givingAddress(virtual),
    );
    await untilCalls(site.lan.host, peer.lan.address, virtual);
    t.is(await connect(site.lan.host, peer.address, port), site.wan("net1").address);
  });

  test("IPsec: translated calls to a virtual address are answered in its tunnel for everything", async (t) => {
    const [virtual, apiServer] = ["10.9.0.5", "10.96.0.1"];
    await site.node.host.ip(`address add ${apiServer}/32 dev lo`);
    await serve(site.node.host, 443);
    const edge = { ...overlayEdge, name: "localtohub" };
    await link(
      [
        tunnelTo(peer, { connections: [lanConnection(peer, edge)] }),
        sdewan("CNFNAT", "in", {
          proto: "tcp",
          src_dip: virtual,
          src_dport: 8000,
          dest_ip: site.lan.address,
          dest_port: port,
        }),
      ],
      givingAddress(virtual),
    );
    await until("the virtual address", () => pings(peer.lan.host, virtual), 60_000);
    await afterPass(site);
    const clearText = await watchWans(site);
    const answers = [await connect(peer.lan.host, virtual, 6443), await connect(peer.lan.host, virtual, 8000)];
    t.deepEqual([answers, await clearText()], [[site.addresses.cluster, peer.lan.address], []]);

    const { internet, address } = site.wan("net1");
    await internet.ip(`route add ${virtual} via ${address}`);
    t.is(await connect(internet, virtual, 8000), undefined, "a WAN's neighbour calls in clear text");
    await internet.ip(`route delete ${virtual}`);
  });

  test("IPsec: a default route by vti_ADDRESS takes the LAN's traffic, and leaves this host's", async (t) => {
    const connections = [lanConnection(peer, { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0" })];
    await link([
      tunnelTo(peer, { type: "VTI-based", connections }),
      sdewan("CNFRoute", "all", { dst: "0.0.0.0/0", dev: `vti_${peer.address}` }),
    ]);
    t.is(await connect(site.lan.host, peer.lan.address, port), site.lan.address);
    t.is(await connect(site.lan.host, peer.address, port), undefined);
    t.true(await pings(site.pod, beacon.ipv4, "-I", site.wan("net1").address));

    const clearText = await watchWans(site);
    const isAnswered = await pings(peer.lan.host, site.addresses.lan, ...markerFlags);
    t.deepEqual([isAnswered, await clearText()], [true, []], "this host answers in the tunnel");
  });

  test("IPsec: beside a connection for the Internet, a site's subnet gets this host's answers, and explain names it", async (t) => {
    const annex = await startPeer(site.wan("net1").internet, "annex", 4);
    await loadPeer(annex);
    await link([
      tunnelTo(annex, { connections: [lanConnection(annex, { remote_subnet: "0.0.0.0/0" })] }),
      tunnelTo(peer),
    ]);
    await untilTunnel(site, annex, { state: "up" }, 60_000);
    for (const { name, lan } of [peer, annex]) {
      t.true(await pings(lan.host, site.addresses.lan));
      await until(`explain to name ${name}`, async () => {
        const { steps } = await site.get(`/v1/explain?source=${site.lan.address}&destination=${lan.address}`);
        return steps.at(-1) === `IpsecSite/${name} encrypts it.`;
      });
    }
  });

  test("IPsec: the answers to a route-based peer that no route leads back to never take a WAN", async (t) => {
    const connections = [lanConnection(peer, { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0" })];
    await link([tunnelTo(peer, { type: "VTI-based", connections })]);
    const answers = await watchDevice(site.lan.host, "eth0", site.addresses.lan, `dst ${peer.lan.address}`);
    const clearText = await watchWans(site);
    await Promise.all([site.lan.address, site.addresses.lan].map((to) => pings(peer.lan.host, to, ...markerFlags)));
    t.not((await answers.finish()).length, 0);
    t.deepEqual(await clearText(), []);
  });

  test("IPsec: a peer that may use any source cannot pose as a host on the LAN", async (t) => {
    const [posed, elsewhere] = ["192.168.10.77", "172.21.0.77"];
    const connections = [lanConnection(peer, { remote_subnet: "0.0.0.0/0" })];
    await link([tunnelTo(peer, { connections })], { child: { local_ts: "0.0.0.0/0" } });
    const arrivals = await watchDevice(site.lan.host, "eth0", site.addresses.lan, `icmp and dst ${site.lan.address}`);
    for (const source of [posed, elsewhere]) {
      await peer.host.ip(`address add ${source}/32 dev lo`);
      await pings(peer.host, site.lan.address, "-I", source);
      await peer.host.ip(`address delete ${source}/32 dev lo`);
    }
    const sources = (await arrivals.finish()).map(({ source }) => source);
    t.deepEqual([sources.includes(posed), sources.includes(elsewhere)], [false, true]);
  });

  inKernel("IPsec: of two route-based peers, each gets only its own answers, also those from a third", async (t) => {
    const [depot, shop] = await Promise.all(
      [2, 3].map((index) => startPeer(site.wan("net1").internet, `peer${index}`, index)),
    );
    const anyToAny = {
      type: "VTI-based",
      connections: [lanConnection(peer, { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0" })],
    };
    await Promise.all([loadPeer(depot), loadPeer(shop, { child: { remote_ts: peer.subnet } })]);
    await link(
      [
        tunnelTo(peer, anyToAny),
        sdewan("CNFRoute", "all", { dst: "0.0.0.0/0", dev: `vti_${peer.address}` }),
        tunnelTo(depot, anyToAny),
        tunnelTo(shop, { connections: [lanConnection(shop, { local_subnet: peer.subnet })] }),
      ],
      { child: { local_ts: "172.20.0.0/23,172.20.2.0/24", remote_ts: `${siteLan},${shop.subnet}` } },
    );
    for (const other of [depot, shop]) await untilTunnel(site, other, { state: "up" }, 60_000);
    await afterPass(site);
    t.true(await pings(peer.lan.host, shop.lan.address));

    const sent = async () =>
      JSON.parse(await site.pod.run("ip", "-j", "-s", "link", "show", `vti_${peer.address}`))[0].stats64.tx.bytes;
    const before = await sent();
    const answers = await watchDevice(site.lan.host, "eth0", site.addresses.lan, `dst ${depot.lan.address}`);
    await pings(depot.lan.host, site.lan.address, "-s", "1000");
    t.not((await answers.finish()).length, 0);
    t.true((await sent()) - before < 1000);
  });

  test("IPsec: a subnet with its own tunnel for the Internet never takes a default route into another", async (t) => {
    const [guests, guest] = ["192.168.10.128/25", "192.168.10.200"];
    await site.lan.host.ip(`address add ${guest}/32 dev lo`);
    await site.pod.ip(`route add ${guest} via ${site.lan.address}`);
    const venue = await startPeer(site.wan("net1").internet, "venue", 1);
    await loadPeer(venue, { child: { remote_ts: guests } });
    const connections = [lanConnection(peer, { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0" })];
    await link([
      tunnelTo(peer, { type: "VTI-based", connections }),
      sdewan("CNFRoute", "all", { dst: "0.0.0.0/0", dev: `vti_${peer.address}` }),
      tunnelTo(venue, { connections: [lanConnection(venue, { local_subnet: guests, remote_subnet: "0.0.0.0/0" })] }),
    ]);
    // User space cannot run the second tunnel.
    await untilTunnel(site, venue, { state: esp === "kernel" ? "up" : "down" }, 60_000);
    await afterPass(site);
    const reached = (source) =>
      Promise.all([peer, venue].map(({ lan }) => pings(site.lan.host, lan.address, "-I", source)));
    t.deepEqual(await reached(site.lan.address), [true, false]);
    t.deepEqual(await reached(guest), [false, esp === "kernel"]);
    await site.pod.ip(`route delete ${guest}`);
  });

  test("IPsec: with a local subnet of everything, the peer's LAN uses this site's WANs", async (t) => {
    await link([tunnelTo(peer, { connections: [lanConnection(peer, { local_subnet: "0.0.0.0/0" })] })], {
      child: { remote_ts: "0.0.0.0/0" },
    });
    // The peer's default route into the tunnel would take its own LAN too.
    await peer.host.ip(`route replace throw ${peer.subnet} table 220`);
    await serve(site.wan("net1").internet, port);
    t.is(await connect(peer.lan.host, beacon.ipv4, port), site.wan("net1").address);
    t.is(await connect(peer.lan.host, site.lan.address, port), peer.lan.address);
    t.is(await connect(site.lan.host, peer.lan.address, port), site.lan.address);
    t.true(await pings(site.pod, peer.lan.address));
    t.like(await site.get(`/v1/explain?source=${peer.lan.address}&destination=${beacon.ipv4}`), { outcome: "wan" });
  });

  test("IPsec: a network behind a router on the LAN keeps the Internet, though a remote subnet holds it", async (t) => {
    const behind = "172.20.50.1";
    await site.lan.host.ip(`address add ${behind}/32 dev lo`);
    await site.pod.ip(`route add 172.20.50.0/24 via ${site.lan.address}`);
    await link([tunnelTo(peer, { connections: [lanConnection(peer, { remote_subnet: "172.20.0.0/16" })] })]);
    const isServed = await until("its route to be seen", () => pings(site.lan.host, beacon.ipv4, "-I", behind), 60_000);
    await site.pod.ip("route delete 172.20.50.0/24");
    t.true(isServed);
    t.is(await connect(site.lan.host, peer.lan.address, port), site.lan.address);
    const clearText = await watchWans(site);
    await pings(site.pod, behind, ...markerFlags);
    await pings(site.lan.host, "172.20.50.2", ...markerFlags);
    t.deepEqual(await clearText(), []);
  });

  for (const [mode, type] of [
    ["transport", "policy-based"],
    ["tunnel", "VTI-based"],
  ]) {
    inKernel(`IPsec: the peer's own address is reached in ${mode} mode, and not in clear text`, async (t) => {
      const ends = { conn_type: mode, local_subnet: undefined, remote_subnet: undefined, local_updown: "/etc/updown" };
      const child = { local_ts: "dynamic", remote_ts: "dynamic", mode };
      await link([tunnelTo(peer, { type, connections: [lanConnection(peer, ends)] })], { child });
      const clearText = await watchWans(site);
      await untilCalls(site.lan.host, peer.address, site.wan("net1").address);
      t.true(await pings(site.lan.host, peer.address, ...markerFlags));
      await loadPeer(peer, { child, key: "another" });
      await peer.swan.swanctl("--terminate", "--ike", "site");
      await until("the tunnel to go", async () => !(await pings(site.lan.host, peer.address, ...markerFlags)));
      t.deepEqual(await clearText(), []);
    });
  }

  inKernel("IPsec: mode route dials at the first packet, and a killed strongSwan leaves no SA behind", async (t) => {
    const xfrm = (what) => site.pod.run("ip", "xfrm", what);
    setTunnels(site);
    await afterPass(site);
    await until("the last tunnel's SAs to go", async () => (await xfrm("state")) === "");
    await loadPeer(peer);
    setTunnels(site, tunnelTo(peer, { connections: [lanConnection(peer, { mode: "route" })] }));
    await until("the trap", async () => (await xfrm("policy")).includes(peer.subnet), 60_000);
    t.is(await xfrm("state"), "");
    await untilCalls(site.lan.host, peer.lan.address, site.lan.address);
    const spis = (await xfrm("state")).match(/spi 0x(?!0{8})\w+/g);
    process.kill(charonOf(site), "SIGKILL");
    await until("its SAs to go", async () => xfrm("state").then((text) => spis.every((spi) => !text.includes(spi))));
    await untilCalls(site.lan.host, peer.lan.address, site.lan.address);
  });

  test("IPsec: a killed daemon leaks nothing, and cleanup leaves nothing", async (t) => {
    await link([tunnelTo(peer)]);
    const clearText = await watchWans(site);
    t.true(await pings(site.lan.host, peer.lan.address, ...markerFlags));
    await site.daemon.stop("SIGKILL");
    await Promise.all([site.lan.host, site.pod].map((host) => pings(host, peer.lan.address, ...markerFlags)));
    t.deepEqual(await clearText(), []);
    await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
    t.is(await kernelState(site.pod), untouched);
    if (esp === "kernel") t.is(await site.pod.run("sh", "-c", "ip xfrm state; ip xfrm policy list nosock"), "");

    // With nothing left, the same watch does see clear text.
    await site.pod.ip(`route add ${peer.subnet} via ${site.wan("net1").nextHop}`);
    const unguarded = await watchWans(site);
    await pings(site.pod, peer.lan.address, ...markerFlags);
    t.not((await unguarded()).length, 0);
  });
}
