import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pings, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { formatStaticKey } from "../../gateway/credentials/key-material.ts";
import { facingStock, pathOf } from "../support/builtin.ts";
import { clientAuth, cRLSign, issue, keyUsageLookalike, serverAuth } from "../support/certificates.ts";
import { udpFlow } from "../support/flows.ts";
import { tunnelsOf } from "../support/lab.ts";
import test from "../support/serial.ts";
import { ownFiles } from "../support/stock-openvpn.ts";

/** Both sides' files, with certificates of `ca` that `change` may spoil. */
async function reissued({ server, client }, ca, { tlsAuth = server.pkiTAKeyFile, ...change } = {}) {
  const [forServer, forClient] = await Promise.all([
    issue({ name: "red-alpha-bravo", issuer: ca, purpose: serverAuth, ...change }),
    issue({ name: "red-bravo-alpha", issuer: ca, purpose: clientAuth, ...change }),
  ]);
  const blocks = { ca: ca.cert, cert: forClient.cert, key: forClient.key, "tls-auth": tlsAuth };
  return {
    server: {
      ...server,
      pkiCACertFile: ca.cert,
      pkiIssuedCertFile: forServer.cert,
      pkiPrivateKeyFile: forServer.key,
      pkiTAKeyFile: tlsAuth,
    },
    client: {
      ovpnConfigFile: client.ovpnConfigFile.replace(
        /<([\w-]+)>[^]*?<\/\1>/g,
        (_, tag) => `<${tag}>\n${blocks[tag]}</${tag}>`,
      ),
    },
  };
}

test("a peer with a wrong CA, name or key usage, an expired certificate or another tls-auth key is refused and counted", async (t) => {
  const [ca, otherCa] = await Promise.all([issue({ name: "CA" }), issue({ name: "other CA" })]);
  const story = async (role) => {
    const lab = await facingStock(t, role, { filesFor: (...sites) => reissued(ownFiles(...sites), ca) });
    const { own, peer, apps, dialled } = lab;
    await peer.pod.ip(`route replace default via ${peer.wan("net1").nextHop}`);
    const startClient = ({ client }) => {
      writeFileSync(join(peer.folder, "bad.ovpn"), client.ovpnConfigFile);
      return peer.pod.start(
        ["openvpn", "--remote", dialled.address, "--config", "bad.ovpn", "--port", String(dialled.port)],
        { cwd: peer.folder },
      );
    };
    const refuses = async (change, counter, reason) => {
      const before = (await pathOf(own)).refused[counter];
      const files = await reissued(lab.files, ca, change);
      const stock = role === "Server" ? startClient(files) : await lab.startPeer("", files);
      await own.until(
        `it refuses for ${reason}`,
        ({
          gateways: [
            {
              paths: [path],
            },
          ],
        }) => path.refused[counter] > before && reason.test(path.reason),
      );
      t.false(await pings(apps.client.host, apps.server.address));
      await stock.stop("SIGKILL");
    };
    // A stock server says nothing to a client with another key, so only our server has a packet to count.
    if (role === "Server")
      await refuses({ tlsAuth: formatStaticKey(randomBytes(256)) }, "tlsAuth", /another tls-auth key/);
    await refuses({ issuer: otherCa }, "certificate", /UNABLE_TO_(VERIFY|GET)/);
    await refuses({ name: "red-charlie-alpha" }, "certificate", /is not for red-/);
    await refuses({ purpose: role === "Server" ? serverAuth : clientAuth }, "certificate", /INVALID_PURPOSE/);
    await refuses({ usage: 0 }, "certificate", /key usage is not/);
    await refuses({ days: -1 }, "certificate", /CERT_HAS_EXPIRED/);
    await refuses({ purpose: undefined }, "certificate", /key usage is not/);
    await refuses({ usage: cRLSign }, "certificate", /INVALID_PURPOSE/);
    await refuses({ usage: 0, extensions: [keyUsageLookalike] }, "certificate", /key usage is not/);
    await lab.startPeer();
    await untilPings(apps.client.host, apps.server.address);
  };
  await Promise.all(["Server", "Client"].map(story));
});

test("replayed, truncated and altered packets are refused and counted, and the server follows none of them", async (t) => {
  const { own, apps, startPeer, between } = await facingStock(t, "Server", { proxyMode: "forging" });
  await startPeer();
  await own.untilGatewaysUp();
  const flow = await udpFlow(apps.client.host, apps.server, { intervalMs: 5, lingerMs: 2000 });
  const isCounted = ({ malformed, tlsAuth, unauthentic, replayed }) =>
    Math.min(unauthentic, replayed) > 300 && malformed > 0 && tlsAuth > 0;
  await until("each kind to be counted", async () => isCounted((await pathOf(own)).refused));
  t.is((await flow.stop()).lost, 0, "each packet arrived once");
  t.notRegex(between.output, /followed/);
});

test("a flood of one recorded control packet does not keep the client from renewing its keys", async (t) => {
  const { own, startPeer } = await facingStock(t, "Server", { proxyMode: "repeating" });
  const stock = await startPeer("verb 3\nreneg-sec 2\n");
  await until("three more handshakes", () => stock.output.match(/Control Channel: TLS/g).length > 3);
  t.is(stock.output.match(/Peer Connection Initiated/g).length, 1);
  t.true((await pathOf(own)).refused.replayed > 5000);
});

test("a flood of junk at the port leaves memory flat, and a client connects through it", async (t) => {
  const { own, internet, apps, dialled, startPeer } = await facingStock(t, "Server");
  const [channel] = tunnelsOf(own.daemon);
  const residentKb = (pid) => Number(/RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]);
  const untilRefused = (count) =>
    until("more junk", async () => Object.values((await pathOf(own)).refused).reduce((sum, one) => sum + one) > count);
  internet.start([
    process.execPath,
    "-e",
    `
    const socket = require("dgram").createSocket("udp4");
    const junk = require("crypto").randomBytes(1 << 16);
    socket.connect(${dialled.port}, "${dialled.address}", () => setInterval(() => {
      for (let count = 0; count < 100; count++) socket.send(junk, Math.floor(Math.random() * 60000), Math.ceil(Math.random() * 1400));
    }, 5));
    setTimeout(process.exit, 120000);`,
  ]);
  await startPeer();
  await own.untilGatewaysUp();
  t.true(await transfersWhole(apps.client.host, apps.server));
  await untilRefused(10_000);
  const [before, { refused }] = [residentKb(channel), await pathOf(own)];
  await untilRefused(refused.malformed + 80_000);
  // Its buffers are fixed, at 1.2 MiB; the junk is 50 MB.
  t.true(residentKb(channel) - before < 1300);
  t.like(await pathOf(own), { state: "up" });
  t.deepEqual(tunnelsOf(own.daemon), [channel]);
});
