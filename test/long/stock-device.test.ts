import { setTimeout as sleep } from "node:timers/promises";
import { transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { builtin, pathOf } from "../support/builtin.ts";
import { editResources, stoppedSites, tunnelsOf } from "../support/lab.ts";
import { addSettings, keepOnePort } from "../support/paths.ts";
import test from "../support/serial.ts";
import { ownFiles, startStockClient, startStockServer, useFiles } from "../support/stock-openvpn.ts";

const reopened = /Pulled options changed/;

/** A client that is not told of the stop would wait a minute, which is longer than the test does. */
async function stopWhileStalled({ daemon }, pid, leadMs) {
  process.kill(pid, "SIGSTOP");
  await sleep(leadMs);
  const stopping = daemon.stop();
  await sleep(400);
  process.kill(pid, "SIGCONT");
  await stopping;
}

test("a stock client keeps its device and its route when we replace upstream's server, and on either engine", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const { server, client } = ownFiles(alpha, bravo);
  // As KubeSlice's generator writes them, with other addresses.
  server.ovpnConfigFile += 'push "dhcp-option DNS 192.0.2.53"\npush "dhcp-option DNS 192.0.2.54"\n';
  const port = 11194;
  useFiles(alpha, server);
  keepOnePort(alpha);
  editResources(alpha, "WorkerSliceGateway", ({ spec }) =>
    Object.assign(spec.localGatewayConfig, { nodePort: port, nodePorts: [port] }),
  );
  const upstream = await startStockServer(alpha, server);
  // On some machines only root may open /dev/net/tun, which the last steps have the client do again.
  const asRoot = client.ovpnConfigFile.replace(/^(user|group) .*\n/gm, "");
  const stock = await startStockClient(bravo, `${asRoot}verb 3\n`, {
    address: alpha.wan("net1").address,
    port,
  });
  const device = async () => JSON.parse(await bravo.pod.run("ip", "-json", "link", "show", "tun0"))[0].ifindex;
  const first = await device();
  const sessions = () => stock.output.match(/Initialization Sequence Completed/g).length;
  const connectsAgain = async (change) => {
    const before = sessions();
    await change();
    await until("the client to connect again", () => sessions() > before);
  };

  await upstream.stop();
  await connectsAgain(async () => {
    await alpha.start();
    // Upstream's server leaves without a word, and the client would wait a minute.
    stock.signal("SIGUSR1");
  });
  t.true(await untilPings(bravo.app.host, alpha.app.address));

  await connectsAgain(async () => {
    await stopWhileStalled(alpha, tunnelsOf(alpha.daemon)[0], 0);
    addSettings(alpha, { keys: { renegotiateSeconds: 2 } });
    await alpha.start(builtin);
  });
  const handshakes = () => stock.output.match(/Control Channel: TLS/g).length;
  const before = handshakes();
  await until("two renegotiations under dynamic tls-crypt", () => handshakes() >= before + 2);
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  t.like(await pathOf(alpha), { engine: "builtin", refused: { tlsAuth: 0 } });
  t.deepEqual([await device(), sessions()], [first, 3]);
  t.notRegex(stock.output, reopened);

  await connectsAgain(async () => {
    // By then a renegotiation waits for the client.
    await stopWhileStalled(alpha, stock.pid, 2500);
    addSettings(alpha, { keys: {}, slices: { red: { shortKeepalive: true } } });
    await alpha.start(builtin);
  });
  t.regex(stock.output, /PUSH_REPLY.*,ping 1,ping-restart 5\b/);
  const second = await device();
  t.not(second, first, "other options do cost it its device");
  await connectsAgain(async () => {
    await alpha.daemon.stop();
    await alpha.start();
  });
  t.is(await device(), second);
});
