// This installs OpenVPN 2.7, which uses the machine's network.
import { dirname } from "node:path";
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import type { Role } from "../../gateway/credentials/profile.ts";
import { facingStock, pathOf } from "../support/builtin.ts";
import { udpFlow } from "../support/flows.ts";
import { newLab } from "../support/lab.ts";
import { otherOpenVpn } from "../support/other-openvpn.ts";
import test from "../support/serial.ts";

const roles: Role[] = ["Server", "Client"];

for (const [title, engine, runsItToo] of [
  ["the built-in engine", "builtin", false],
  ["the default engine", "openvpn", false],
  ["the default engine on OpenVPN 2.7", "openvpn", true],
] as const)
  test(`${title} pairs with OpenVPN 2.7 in either role, and goes on through new keys`, async (t) => {
    const program = await otherOpenVpn(newLab(t), "2.7");
    const wrapper = runsItToo ? ["env", `PATH=${dirname(program)}:/usr/sbin:/sbin:${process.env.PATH}`] : [];
    const story = async (role: Role): Promise<void> => {
      const { own, apps, startPeer } = await facingStock(t, role, { program, engine, wrapper });
      const stock = await startPeer("verb 3\nreneg-sec 4\n");
      t.regex(stock.output, /^.*OpenVPN 2\.7[._]/m);
      await own.untilGatewaysUp();
      const handshakes = (): number => stock.output.match(/Control Channel: TLS/g).length;
      const [flow, before] = [await udpFlow(apps.client.host, apps.server, { lingerMs: 2000 }), handshakes()];
      await until("two renegotiations", () => handshakes() >= before + 2);
      t.like(await flow.stop(), { lost: 0 });
      t.true(await transfersWhole(apps.client.host, apps.server));
      t.true(await transfersWhole(apps.server.host, apps.client));
      t.like(await pathOf(own), { engine, fallback: undefined });
      t.is(stock.output.match(/Peer Connection Initiated/g).length, 1);
      t.is(/aead-epoch/.test(stock.output), runsItToo, "only two ends of 2.7 agree on its new packet format");
    };
    await Promise.all(roles.map(story));
  });
