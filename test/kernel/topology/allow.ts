// What `allow` admits.
import { serve } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import { setOptions, tryCalls } from "../../support/chain.ts";
import { codes } from "../../support/lab.ts";
import { cloud, cloudLan, east, eastTill, setAll, west, westTill } from "../../support/running-chain.ts";
import { testOnce } from "../../support/serial.ts";

const sliceOf = async (site) => (await site.status()).slices[0];

testOnce("allow admits only what it lists, counts the rest, and ends what it no longer lists", async (t) => {
  await setAll({ cloud: { share: [{ subnet: cloudLan, as: "10.1.1.0/24" }] } });
  const expose = [{ address: "10.1.0.200", port: 81, to: `${cloud.node.address}:80` }];
  const base = { share: [{ subnet: cloudLan, as: "10.1.1.0/24" }], expose };
  const calls = {
    database: [east.lan.host, cloud.app.address, 5432, eastTill],
    web: [east.lan.host, cloud.app.address, 80, eastTill],
    otherShop: [west.lan.host, cloud.app.address, 5432, westTill],
    shared: [west.app.host, "10.1.1.10", 80, west.app.address],
    exposed: [east.app.host, "10.1.0.200", 81, east.app.address],
    gateway: [east.lan.host, cloud.addresses.slice, 80, eastTill],
    gatewayOnLan: [east.lan.host, "10.1.1.1", 80, eastTill],
    outward: [cloud.app.host, eastTill, 80, cloud.app.address],
  };
  const openWith = async (options) => {
    await setOptions(cloud, { ...base, ...options });
    return Object.entries(await tryCalls(t, cloud, calls)).flatMap(([name, answer]) => (answer ? name : []));
  };
  const database = { from: "east", to: cloud.app.address, protocol: "tcp", port: "5000:6000" };
  t.deepEqual(await openWith({ allow: [database] }), ["database", "outward"]);
  const { refusedPackets } = await sliceOf(cloud);
  t.true(refusedPackets >= 6);
  t.deepEqual(await openWith({ allow: [{ from: ["east", "10.1.41.0/24"], to: "10.1.0.0/20", port: [80, 81] }] }), [
    "web",
    "shared",
    "exposed",
    "outward",
  ]);
  t.true((await sliceOf(cloud)).refusedPackets > refusedPackets, "the count goes on over an edit");
  const managed = ["gateway", "gatewayOnLan", "outward"];
  t.deepEqual(await openWith({ allow: [{ from: "10.1.17.0/24", to: "gateway", port: [80, 8701] }] }), managed);
  const script = `fetch("http://${cloud.addresses.slice}:8701/metrics").then((answer) => answer.text()).then(console.log)`;
  const scrape = await east.lan.host.run(process.execPath, "-e", script);
  t.regex(scrape, /^slicegate_slice_refused_packets_total\{slice="red"\} [1-9]/m);
  t.deepEqual(await openWith({}), managed, "removing the list opens nothing");
  t.true(codes(await cloud.status()).includes("allow-removed"));
  t.regex(await cloud.cli("status").succeeds(), /red +allow +1 entry/);

  // Each server streams and hears nothing back but ACKs, so only a check of the replies can end these.
  const stream = "while echo more; do sleep 0.02; done";
  await Promise.all([7001, 7002].map((port) => serve(cloud.app.host, port, stream)));
  await serve(east.lan.host, 7003, stream);
  await setOptions(cloud, { allowAll: true });
  const open = (host, address, port) => host.start(["socat", "-u", `TCP:${address}:${port}`, "-"]);
  const [kept, ended] = [7001, 7002].map((port) => open(east.lan.host, cloud.app.address, port));
  await Promise.all([kept, ended].map((client) => client.prints(/more/)));
  const grows = async (client) => {
    const { length } = client.stdout;
    await until("more of a stream", () => client.stdout.length > length + 100);
  };
  await setOptions(cloud, { allow: [{ from: "east", to: cloud.app.address, port: [7001, 7002] }] });
  const outward = open(cloud.app.host, eastTill, 7003);
  await Promise.all([kept, ended, outward].map(grows));
  await setOptions(cloud, { allow: [{ from: "east", to: cloud.app.address, port: 7001 }] });
  await grows(kept);
  const { length } = ended.stdout;
  await Promise.all([kept, outward].map(grows));
  t.is(ended.stdout.length, length);
  await Promise.all([kept, ended, outward].map((client) => client.stop()));
});
