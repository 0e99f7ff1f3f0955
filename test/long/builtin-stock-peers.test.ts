// The built-in engine against stock OpenVPN, in both roles. They mostly wait, so the two roles run side by side.
import ava from "ava";
import { transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { builtin, facingStock, pathOf } from "../support/builtin.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { conformance, upstreamFiles } from "../support/upstream.ts";

const roles = ["Server", "Client"];
const inBothRoles = (t, story, options = () => ({})) =>
  Promise.all(
    roles.map(async (role) => story(await facingStock(t, role, { filesFor: upstreamFiles, ...options(role) }), role)),
  );
const untilPasses = ({ apps }) => untilPings(apps.client.host, apps.server.address);

for (const [starter, settings, lines] of [
  [
    "stock OpenVPN",
    {},
    { Server: "data-ciphers CHACHA20-POLY1305\nreneg-sec 2\n", Client: "data-ciphers AES-128-GCM\nreneg-sec 2\n" },
  ],
  ["slicegate", { keys: { renegotiateSeconds: 2 } }, { Server: "tls-version-max 1.2\n", Client: "" }],
])
  conformance(`${starter} starts a rekey every 2 s under traffic, until the key ids wrap, and nothing is lost`, (t) =>
    inBothRoles(
      t,
      async (lab, role) => {
        const stock = await lab.startPeer(`verb 3\n${lines[role]}`);
        await lab.own.untilGatewaysUp();
        const { client, server } = lab.apps;
        const flows = await Promise.all([
          udpFlow(client.host, server, { lingerMs: 2000 }),
          tcpFlow(server.host, client),
        ]);
        const handshakes = () => stock.output.match(/Control Channel: TLS/g).length;
        await until("nine handshakes", () => handshakes() >= 9, 90_000);
        t.like(await Promise.all(flows.map((flow) => flow.stop())), [{ lost: 0 }, { whole: true }]);
        t.like(await pathOf(lab.own), {
          engine: "builtin",
          cipher: /data-ciphers (.*)/.exec(lines[role])?.[1] ?? "AES-256-GCM",
          refused: { unauthentic: 0 },
        });
        t.is(stock.output.match(/Peer Connection Initiated/g).length, 1);
      },
      () => ({ settings }),
    ),
  );

conformance("a handshake gets through 20 % loss and reordering", (t) =>
  inBothRoles(
    t,
    async (lab) => {
      await lab.startPeer();
      await untilPasses(lab);
      t.is((await pathOf(lab.own)).engine, "builtin");
    },
    () => ({ proxyMode: "lossy" }),
  ),
);

conformance("either side is killed and started again", (t) =>
  inBothRoles(
    t,
    async (lab) => {
      const { own, apps } = lab;
      const stock = await lab.startPeer();
      await untilPasses(lab);
      await stock.stop("SIGKILL");
      await lab.startPeer("connect-retry 1\n".repeat(Number(own === lab.alpha)));
      await untilPasses(lab);
      await own.daemon.stop("SIGKILL");
      await own.start(builtin);
      await own.untilGatewaysUp();
      t.true(await transfersWhole(apps.client.host, apps.server));
    },
    // With upstream's keepalive, the client would wait a minute for our restart.
    () => ({ settings: { slices: { red: { shortKeepalive: true } } } }),
  ),
);

ava.serial("each side's exit notice ends the other's session", (t) =>
  Promise.all(
    roles.map(async (role) => {
      const lab = await facingStock(t, role);
      // With these, neither side's timers would end it within the test.
      const lines = `explicit-exit-notify 1\n${role === "Server" ? 'pull-filter ignore "ping"\nping-restart 600\n' : ""}`;
      let stock = await lab.startPeer(lines);
      await lab.own.untilGatewaysUp();
      await stock.stop();
      await lab.own.until("it has no session", ({ gateways: [{ paths }] }) => paths[0].cipher === undefined);
      stock = await lab.startPeer(lines);
      await lab.own.untilGatewaysUp();
      t.is(await lab.own.daemon.stop(), 0);
      await stock.prints(/server-pushed-connection-reset|exit message received/);
    }),
  ),
);
