// Services by name between plain gateways: no cluster, no hub. The tests share three sites, and run in order.
import ava from "ava";
import { Lab } from "../../deploy/lab/lab.ts";
import { startSites, untilPaired } from "../../deploy/lab/topology.ts";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { buildChain, explain, separate, setOptions, writeOptions } from "../support/chain.ts";
import { codes } from "../support/lab.ts";
import { askerAt, dig, serviceAt } from "../support/names.ts";
import test from "../support/serial.ts";

const name = "orders.retail.svc.slice.local";
const dns = { interfaces: ["net0"] };
let lab, internet, sites, cloud, east, west;

/** The site's node serves it, and says the site's name. */
const orders = (site, more = {}) => ({ name: "orders.retail", port: 80, to: `${site.node.address}:8080`, ...more });
const appAt = (site) => askerAt(site.app.host, site.addresses.slice);
const setWans = (site, action) => Promise.all(site.uplinks.map((uplink) => uplink[action]()));

ava.before(async () => {
  lab = new Lab();
  ({ internet, sites, cloud, east, west } = await buildChain(lab));
  for (const site of sites) writeOptions(site, {}, { dns });
  await Promise.all(sites.map((site) => serve(site.node.host, 8080, `echo ${site.name}`)));
  await startSites(...sites);
});
ava.after.always(() => lab.close());

test("a named expose entry is all that another site's hosts need to call it", async (t) => {
  const client = appAt(east);
  t.like(await client.ask(name), { status: "NXDOMAIN", flags: ["qr", "aa", "rd"], authority: ["slice.local. SOA"] });
  await setOptions(cloud, { expose: [orders(cloud), orders(cloud, { protocol: "udp", port: 53 })] });
  const [address] = await client.untilAddresses(name);
  t.regex(address, /^10\.1\.0\.([2-9]|1[0-5])$/, "the addresses that an attachment's apps never get");
  t.is(await connect(east.app.host, address, 80), "cloud");
  t.falsy(await connect(east.app.host, address, 8080), "only the exported port is open");
  t.regex(
    (await explain(cloud, east.app.address, address)).steps.join(" "),
    /service orders\.retail, so it goes on to 10\.244\.0\.1:8080/,
  );

  t.deepEqual((await client.ask("Orders.RETAIL.svc.clusterset.local", "A", "+tcp")).answers, [address]);
  t.deepEqual((await client.ask(`_tcp-80._tcp.${name}`, "SRV")).answers, [`0 1 80 ${name}.`]);
  t.deepEqual((await client.ask(name, "SRV")).answers, [`0 1 53 ${name}.`, `0 1 80 ${name}.`]);
  t.deepEqual((await client.ask("dns-version.clusterset.local", "TXT")).answers, ['"1.0.0"']);
  t.like(await client.ask(name, "AAAA"), { status: "NOERROR", answers: [], authority: ["slice.local. SOA"] });
  t.like(await client.ask("retail.svc.slice.local"), { status: "NOERROR", answers: [] });
  t.like(await client.ask(`cloud.${name}`), { status: "NXDOMAIN" });
  t.like(await client.ask("orders.example"), { status: "REFUSED", flags: ["qr", "rd"] });

  await appAt(cloud).untilAnswered(name, 80, "cloud");
  t.regex(await east.cli("services").succeeds(), /^red +orders\.retail +80\/TCP 53\/UDP +- +cloud +up, active/m);
  t.deepEqual((await Promise.all(sites.map((site) => site.status()))).flatMap(codes), []);
  t.like(await cloud.get("/v1/plan"), { inSync: true });
});

test("an address that a host of the attachment turns out to have is given up", async (t) => {
  const [address] = await appAt(east).untilAddresses(name);
  await cloud.app.host.ip(`address add ${address}/20 dev eth0`, "neighbour flush dev eth0");
  t.teardown(() => cloud.app.host.ip(`address delete ${address}/20 dev eth0`));
  await cloud.app.host.run("ping", "-c", "1", "-I", address, cloud.addresses.slice);
  await until("another address", async () => (await appAt(east).untilAddresses(name))[0] !== address);
  t.is(await appAt(east).untilAnswered(name, 80, "cloud"), "cloud");
});

test("a shared LAN gets answers, and no WAN, peer or other LAN does", async (t) => {
  const onLan = askerAt(east.lan.host, east.addresses.lan);
  const all = { dns: { interfaces: ["net0", "net1", "net3"] } };
  await setOptions(east, {}, all);
  t.deepEqual(
    (await east.status()).problems.map(({ code, object }) => `${code} ${object}`),
    ["dns-failed Interface/net1", "dns-failed Interface/net3"],
  );
  const { address: wan } = east.wan("net1");
  await internet.ip(`route add ${east.addresses.slice} via ${wan}`);
  // Without the filter, only the sockets themselves keep the WAN out.
  await setOptions(east, {}, { allowInput: [{ port: 53, protocol: "udp" }, { port: 53 }] });
  const strangers = [
    [internet, wan],
    [internet, east.addresses.slice],
    [cloud.app.host, east.addresses.slice],
    [east.lan.host, east.addresses.slice],
  ];
  const responses = await Promise.all(
    strangers.flatMap(([host, server]) => ["+notcp", "+tcp"].map((way) => dig(host, server, name, "A", way))),
  );
  t.deepEqual(
    responses.filter(({ status }) => status),
    [],
  );

  const share = [{ subnet: "192.168.1.0/25", as: "10.1.17.0/25" }];
  await setOptions(
    east,
    { share, expose: [orders(east, { name: "till.retail" })] },
    { dns: { interfaces: ["net0", "net3"] }, allowInput: [] },
  );
  await onLan.untilAnswered(name, 80, "cloud");
  await onLan.untilAnswered("till.retail.svc.slice.local", 80, "east");
  await east.lan.host.ip("address add 192.168.1.200/24 dev eth0");
  t.is((await onLan.ask(name, "A", "-b", "192.168.1.200")).status, "REFUSED", "that part of the LAN is not shared");
  await setOptions(east, {}, { dns });
});

test("the server outlasts malformed and oversized queries", async (t) => {
  const script = `
    const { randomBytes, randomInt } = require("crypto");
    const valid = Buffer.from("abcd01000001000000000000066f72646572730672657461696c0373766305736c696365056c6f63616c0000010001", "hex");
    const mutated = () => Object.assign(Buffer.from(valid), { [randomInt(valid.length)]: randomInt(256) });
    const looped = Buffer.concat([valid.subarray(0, 12), Buffer.from("c00c00010001", "hex")]);
    const queries = [Buffer.alloc(0), looped, Buffer.concat([valid, Buffer.alloc(60000)]), ...Array.from({ length: 300 }, (_, n) => [randomBytes(n), mutated(), valid.subarray(0, n % valid.length)]).flat()];
    (async () => {
      const udp = require("dgram").createSocket("udp4");
      for (const query of queries) await new Promise((sent) => udp.send(query, 53, "${east.addresses.slice}", sent));
      udp.close();
      for (const query of [Buffer.from("ffff", "hex"), Buffer.from("0000", "hex"), randomBytes(70000), Buffer.from("0040abcd", "hex")])
        await new Promise((closed) => require("net").connect(53, "${east.addresses.slice}").on("error", () => {}).on("close", closed).resume().end(query));
    })();`;
  const { pid } = east.daemon;
  await east.app.host.run(process.execPath, "-e", script);
  await appAt(east).untilAddresses(name);
  t.is((await appAt(east).ask(name, "A", "+tcp")).answers.length, 1);
  t.is((await appAt(east).ask(name, "A", "+edns=1", "+noednsnegotiation")).status, "BADVERS");
  t.true((await east.status()).dns.responses.FORMERR > 0);
  t.is(east.daemon.pid, pid);
});

test("the local exporter comes first, then the nearest, and a dead site leaves the answers", async (t) => {
  const client = appAt(east);
  await Promise.all([setOptions(east, { expose: [orders(east)] }), setOptions(west, { expose: [orders(west)] })]);
  await until("all three exports", async () => (await serviceAt(east, "orders.retail")).sites.length === 3);
  t.is(await client.call(name, 80), "east", "a peer's extra port does not draw callers away");
  t.deepEqual(codes(await east.status()), ["export-conflict"]);
  await setOptions(cloud, { expose: [orders(cloud)] });
  await client.untilAnswered(name, 80, "east");
  await setOptions(east, { expose: [orders(east)], spread: ["orders.retail"] });
  await client.untilAddresses(name, 3);

  // With equal round trips, the cloud would win by its name.
  await Promise.all(cloud.uplinks.map((uplink) => uplink.delay(60)));
  await setOptions(east, {});
  await client.untilAnswered(name, 80, "west");
  await Promise.all(cloud.uplinks.map((uplink) => uplink.delay(0)));
  await setWans(west, "dropSilently");
  // The cloud may be the nearer again before west is found dead.
  await until("west to be found dead", async () =>
    (await serviceAt(east, "orders.retail")).sites.some((site) => site.name === "west" && site.state === "down"),
  );
  await client.untilAnswered(name, 80, "cloud");
  t.like((await serviceAt(east, "orders.retail")).sites, [
    { name: "cloud", active: true },
    { name: "west", state: "down" },
  ]);
  await setWans(west, "restore");
  await untilPaired(...sites);
});

test("through a relay, a site hears of an exporter that it cannot reach itself, and of its death", async (t) => {
  const client = appAt(east);
  const join = await separate(internet, east, west);
  await Promise.all([
    setOptions(cloud, { transit: true }),
    setOptions(east, { relay: "cloud" }),
    setOptions(west, { relay: "cloud", expose: [orders(west, { name: "stock.retail" })] }),
  ]);
  const stock = "stock.retail.svc.slice.local";
  await client.untilAnswered(stock, 80, "west");
  await until(
    "the relay's word to count",
    async () => (await serviceAt(east, "stock.retail")).sites[0].source === "relay",
  );
  await setOptions(west, { relay: "cloud", expose: [orders(west)] });
  await until("the name to go", async () => (await client.ask(stock)).status === "NXDOMAIN");
  await client.untilAnswered(name, 80, "west");

  await setWans(west, "dropSilently");
  await client.untilAddresses(name, 0);
  t.is((await client.ask(name)).status, "NOERROR", "it still exists");
  await Promise.all([setWans(west, "restore"), join()]);
  await Promise.all([setOptions(cloud, { expose: [orders(cloud)] }), setOptions(east, {}), setOptions(west, {})]);
  await untilPaired(...sites);
});

test("names and translations outlast a restart at either end, and another program's flush", async (t) => {
  await appAt(east).untilAnswered(name, 80, "cloud");
  const [address] = await appAt(east).untilAddresses(name);
  const {
    sites: [exporter],
  } = await serviceAt(east, "orders.retail");
  await Promise.all([east.daemon.stop(), cloud.daemon.stop()]);
  await east.start();
  t.like((await serviceAt(east, "orders.retail")).sites, [{ addresses: exporter.addresses }], "its peer is away");
  await cloud.start();
  t.deepEqual(await appAt(east).untilAddresses(name), [address]);
  await appAt(east).untilAnswered(name, 80, "cloud");

  const [map] = /services_\w+_tcp/.exec(await cloud.pod.run("nft", "list", "maps"));
  await cloud.pod.nft(`flush map inet slicegate ${map}`);
  await until("the repair", async () => (await connect(east.app.host, address, 80)) === "cloud");

  await setOptions(cloud, {});
  t.falsy(await connect(east.app.host, address, 80));
  t.notRegex(await cloud.pod.run("nft", "list", "ruleset"), /services_/);
  await until("the name to go", async () => (await appAt(east).ask(name)).status === "NXDOMAIN");
});
