import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { stoppedSites } from "../support/lab.ts";
import { activePath, pathsOf } from "../support/paths.ts";
import test from "../support/serial.ts";
import { secretFiles, startStockClient } from "../support/stock-openvpn.ts";
import { clientOfUpstream } from "../support/upstream-site.ts";

function untilAllOn(site, device) {
  return site.until(`both paths are on ${device}`, (status) =>
    pathsOf(status).every(({ wan, state }) => wan === device && state === "up"),
  );
}

test("with a stock server, our client moves both tunnels together from behind NAT, and the server floats", async (t) => {
  const sites = await stoppedSites(t);
  const { alpha, bravo } = sites;
  await Promise.all(bravo.uplinks.map((uplink, index) => uplink.translate(`203.0.113.${10 + index}`)));
  const { upstream, app } = await clientOfUpstream(sites);
  t.is((await untilAllOn(bravo, "net1")).gateways[0].peerKind, "stock");
  const logs = () => [...upstream.pods.values()].map(({ openVpn }) => openVpn.output).join();
  const flow = await tcpFlow(alpha.app.host, app);
  const uplink = bravo.wan("net1");
  for (const stage of [
    () => uplink.dropSilently(),
    () => uplink.dropSilently("outbound"),
    () => uplink.loseCarrier(),
  ]) {
    await stage();
    await untilAllOn(bravo, "net2");
    await flow.flows();
    const counted = await udpFlow(alpha.app.host, app, { intervalMs: 5 });
    await uplink.restore();
    await untilAllOn(bravo, "net1");
    t.like(await counted.stop(), { lost: 0 });
  }
  t.like(await flow.stop(), { whole: true });
  t.is(logs().match(/Peer Connection Initiated/g).length, 2, "no tunnel shook hands again");

  await upstream.route(["red-alpha-bravo-1-0"]);
  await upstream.remove("red-alpha-bravo-0-0");
  t.like(activePath(await bravo.until("it uses the other pod", (status) => activePath(status)?.id === 1)), {
    wan: "net1",
  });
  t.true(await transfersWhole(alpha.app.host, app));
});

test("a path to a stock server that delivers and takes nothing is given up, though it is never silent", async (t) => {
  const sites = await stoppedSites(t);
  const { internet, alpha, bravo } = sites;
  const { upstream, app } = await clientOfUpstream(sites);
  await upstream.route(["red-alpha-bravo-0-0"]);
  await untilAllOn(bravo, "net1");
  const flow = await udpFlow(alpha.app.host, app, { intervalMs: 10 });
  await internet.nft(
    `table inet half { chain passing { type filter hook forward priority 0; udp dport ${pathsOf(await bravo.status())[0].port} drop; }; }`,
  );
  await bravo.until("it uses the other path", (status) => activePath(status)?.id === 1);
  await flow.flows();
  t.true((await flow.stop()).lost > 0);
});

test("a stock client is pushed a short keepalive, and so soon dials the server's other address", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  await alpha.start();
  const { port } = pathsOf(await alpha.status())[0];
  const [address, other] = alpha.uplinks.map((uplink) => uplink.address);
  const client = await startStockClient(
    bravo,
    `${secretFiles(bravo).ovpnConfigFile}verb 3\nremote ${other} ${port}\n`,
    { address, port },
  );
  t.regex(client.output, /PUSH_REPLY.*,ping 1,ping-restart 5\b/);
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  await alpha.wan("net1").dropSilently();
  await until("the client to come by net2", async () => activePath(await alpha.status())?.wan === "net2");
  await flow.flows();
  t.like(await flow.stop(), { whole: true });
});

test("large transfers with a stock server cross a narrow underlay, both ways", async (t) => {
  const sites = await stoppedSites(t);
  const { alpha, bravo } = sites;
  // A stock handshake needs 1,250 bytes.
  await bravo.wan("net1").narrow(1280);
  const { app } = await clientOfUpstream(sites);
  await bravo.until("it has found the MTU", ({ gateways }) => gateways[0].mtu < 1300);
  t.true(await transfersWhole(alpha.app.host, app));
  t.true(await transfersWhole(app.host, alpha.app));
});
