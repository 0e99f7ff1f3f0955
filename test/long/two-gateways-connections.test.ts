// What becomes of idle connections of each kind when the role moves between two daemons.
import { until } from "../../deploy/lab/until.ts";
import { startAgent } from "../support/agent.ts";
import { codes } from "../support/lab.ts";
import test from "../support/serial.ts";
import { echoes, exchange, openAll } from "../support/sync-lab.ts";
import { stoppedTwins, untilRole, untilSteady } from "../support/twins.ts";

const exposedAt = "10.1.16.10";

function untilReset(agent, name) {
  return until(`the reset of ${name}`, () => agent(({ flows }, one) => flows[one].error === "ECONNRESET", name));
}

test("shared connections live, and tied ones finish or are reset, through a handover and a death", async (t) => {
  const world = await stoppedTwins(t, "client", { ownAddresses: true, unsharedWans: ["net1"] });
  const { twins, site, peer, internet } = world;
  const [first, second] = twins.gateways;
  const expose = [
    { address: exposedAt, port: 80, to: `${site.lan.address}:7000` },
    { address: exposedAt, port: 81, to: `${site.node.address}:7000` },
  ];
  twins.configure({ slices: { red: { expose } } }, { finishSeconds: 300 });
  const hosts = [site.lan.host, site.app.host, site.node.host, peer.app.host, internet];
  const [lan, app, node, remote, outside] = await Promise.all(hosts.map((host) => startAgent(host)));
  await Promise.all([twins.start(), peer.start(), ...[lan, app, node, remote, outside].map((agent) => agent(echoes))]);
  t.is(await untilSteady(world), first);

  const [tied, shared] = ["net1", "net2"].map((device) => ({ host: site.wan(device).nextHop }));
  await Promise.all([lan, app].map((agent) => openAll(agent, { tied, shared })));
  await openAll(remote, { toLan: { host: exposedAt, port: 80 }, toCluster: { host: exposedAt, port: 81 } });
  await second.until("it has the connections", ({ ha }) => ha.copiedConnections === 6);
  await second.pod.run("conntrack", "--flush");
  const copies = async () => (await second.pod.run("conntrack", "-L", "-p", "tcp")).match(/port=7000 /g)?.length;
  await until("the flushed copies' return", async () => (await copies()) === 5, 20_000);
  await untilSteady(world);

  await second.cli("handover").succeeds();
  // The tunnel has moved, so the first gateway cannot finish this one.
  await untilReset(remote, "toCluster");
  await until("the endpoint's reset", () => node(({ served }) => served[0].error === "ECONNRESET"));
  t.is(await untilSteady(world), second);
  for (const agent of [lan, app])
    t.deepEqual(await exchange(agent, ["tied", "shared"]), { tied: "echoed", shared: "echoed" });
  t.deepEqual(await exchange(remote, ["toLan"]), { toLan: "echoed" });

  await Promise.all([lan, app].map((agent) => openAll(agent, { tiedToSecond: tied })));
  await first.until("it has the connections", ({ ha }) => ha.copiedConnections === 5);
  await twins.cut(second);
  await untilRole(first, "active");
  for (const agent of [lan, app]) {
    await untilReset(agent, "tiedToSecond");
    t.deepEqual(await exchange(agent, ["tied", "shared"]), { tied: "echoed", shared: "echoed" });
  }
  t.deepEqual(await exchange(remote, ["toLan"]), { toLan: "echoed" });
  t.false(codes(await first.status()).includes("connections-uncopied"));
  for (const gateway of twins.gateways)
    t.deepEqual(
      (await gateway.get("/v1/events")).events.filter(({ type }) => type === "repair"),
      [],
    );

  await second.daemon.stop("SIGKILL");
  const tables = () => second.pod.run("nft", "list", "tables");
  t.regex(await tables(), /slicegate_ha_/);
  await second.cli("cleanup", "--state-dir", second.files.state).succeeds();
  t.notRegex(await tables(), /slicegate/);
});
