// Firewall resources close a slice's traffic, and explain agrees with the wire.
import { join } from "node:path";
import { connect, pings, serve } from "../../deploy/lab/traffic.ts";
import { tcpFlow } from "../support/flows.ts";
import { afterPass, codes, oneSite, twoSites, writeDocuments } from "../support/lab.ts";
import { sdewan } from "../support/offline.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";

const rule = (name, spec) => sdewan("FirewallRule", name, { src: "*", dest: "*", ...spec });

async function explain(site, source, destination, port) {
  return site.get(`/v1/explain?source=${source}&destination=${destination}&port=${port}`);
}

test("rules and zones close what they name in a slice, and replies, NAT and policies change nothing", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  const exposed = "10.1.0.200";
  addSettings(alpha, {
    slices: { red: { expose: [{ address: exposed, port: 81, to: `${alpha.node.address}:5432` }] } },
  });
  await Promise.all(
    [alpha.app, bravo.app, alpha.node].flatMap(({ host }) => [80, 5432].map((port) => serve(host, port))),
  );
  const calls = {
    web: [bravo, alpha.app.address, 80],
    database: [bravo, alpha.app.address, 5432],
    exposed: [bravo, exposed, 81],
    outward: [alpha, bravo.app.address, 5432],
  };
  const closedBy = async (...resources) => {
    writeDocuments(join(alpha.files.resources, "rules.yaml"), resources);
    await afterPass(alpha);
    const results = await Promise.all(
      Object.entries(calls).map(async ([name, [{ app }, address, port]]) => {
        const isOpen = (await connect(app.host, address, port)) !== undefined;
        t.is((await explain(alpha, app.address, address, port)).outcome === "slice", isOpen, `explain on ${name}`);
        return isOpen ? [] : name;
      }),
    );
    return results.flat();
  };
  const peer = "10.1.16.0/20";
  t.deepEqual(await closedBy(), []);
  const flow = await tcpFlow(alpha.app.host, bravo.app);
  t.deepEqual(await closedBy(rule("db", { src_ip: peer, dest_port: 5432 })), ["database", "exposed"]);
  t.deepEqual(await closedBy(rule("as-sent", { dest_ip: exposed, dest_port: 81, target: "DROP" })), ["exposed"]);

  const peers = sdewan("FirewallZone", "peers", { subnet: [peer], forward: "REJECT", input: "DROP" });
  const astray = [
    sdewan("CNFNAT", "astray", { src_dport: 5432, dest_ip: alpha.lan.address, src: "net0" }),
    sdewan("CNFNAT", "hidden", { target: "MASQUERADE", dest: "net0" }),
    sdewan("Mwan3Rule", "none", { policy: "blackhole", proto: "tcp" }),
  ];
  const web = rule("web", { src: "peers", dest_port: 80, target: "ACCEPT" });
  t.deepEqual(await closedBy(peers, web, ...astray), ["database", "exposed"]);
  t.is(await connect(bravo.app.host, alpha.app.address, 80), bravo.app.address);
  t.deepEqual(
    await Promise.all([
      pings(bravo.app.host, alpha.addresses.slice),
      pings(bravo.app.host, alpha.app.address),
      pings(alpha.app.host, bravo.app.address),
    ]),
    [false, false, true],
  );
  await flow.flows();
  t.like(await flow.stop(), { whole: true });

  t.deepEqual(await closedBy(sdewan("FirewallZone", "apps", { network: ["net0"], forward: "DROP" })), ["outward"]);
  t.deepEqual(await closedBy(rule("all", { proto: "all" })), Object.keys(calls));
  t.like(await alpha.status(), { gateways: [{ state: "up" }], problems: { length: 0 } });

  await alpha.daemon.stop();
  await bravo.until("its gateway is down", ({ gateways }) => gateways[0].state === "down");
  await bravo.until("no path is connected", ({ gateways }) => gateways[0].paths.every(({ active }) => !active));
  await afterPass(bravo);
  const why = async (address) => (await explain(bravo, bravo.app.address, address, 80)).steps.at(-1);
  t.regex(await why(alpha.app.address), /its gateway red-bravo-alpha is down/);
  t.regex(await why("10.1.99.1"), /no gateway is defined/);
});

test("a full table of connections, and options for a slice that is not there, are problems", async (t) => {
  const { site } = await oneSite(t);
  // The limit is the machine's, so the daemon is shown a smaller one.
  const limit = join(site.folder, "limit");
  writeDocuments(limit, [1000]);
  const mount = `mount --bind ${limit} /proc/sys/net/netfilter/nf_conntrack_max && exec "$@"`;
  await site.start([], ["unshare", "--mount", "sh", "-c", mount, "sh"]);
  t.deepEqual(codes(await site.status()), []);
  const flood = `const socket = require("dgram").createSocket("udp4").unref();
    for (let port = 1; port <= 1000; port++) socket.send("x", port, "${site.addresses.lan}");
    setTimeout(() => {}, 500);`;
  await site.lan.host.run(process.execPath, "-e", flood);
  addSettings(site, { slices: { blue: { mtu: 1200 } } });
  await afterPass(site);
  t.deepEqual(codes(await site.status()), ["slice-unknown", "conntrack-full"]);
});
