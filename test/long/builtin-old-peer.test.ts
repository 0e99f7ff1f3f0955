// This installs OpenVPN 2.5, which uses the machine's network.
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { facingStock, pathOf } from "../support/builtin.ts";
import { newLab } from "../support/lab.ts";
import { otherOpenVpn } from "../support/other-openvpn.ts";
import test from "../support/serial.ts";

test("a peer with OpenVPN 2.5 gets stock OpenVPN in either role, and status says why", async (t) => {
  const program = await otherOpenVpn(newLab(t), "2.5");
  const story = async (role) => {
    const { own, apps, startPeer } = await facingStock(t, role, { program });
    t.regex((await startPeer()).output, /^.*OpenVPN 2\.5\./m);
    await own.untilGatewaysUp();
    t.true(await transfersWhole(apps.client.host, apps.server));
    t.like(await pathOf(own), { engine: "openvpn", fallback: "the peer is older than OpenVPN 2.6" });
  };
  await Promise.all(["Server", "Client"].map(story));
});
