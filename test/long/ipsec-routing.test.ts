// How live IPsec tunnels are routed and filtered, with whichever ESP this machine has.
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { lanConnection, loadPeer, setTunnels, startPeer, tunnelTo, untilTunnel } from "../support/ipsec-peers.ts";
import { testIpsecRouting } from "../support/ipsec-routing.ts";
import { afterPass, stoppedSites } from "../support/lab.ts";
import test from "../support/serial.ts";
import { kernelHasEsp } from "../support/stock-strongswan.ts";

const probe = new Lab();
const hasEsp = await kernelHasEsp(await probe.host("probe"));
await probe.close();
testIpsecRouting(hasEsp ? "kernel" : "userspace");

test("a slice's apps call an IPsec peer by their own addresses, and the peer cannot call them", async (t) => {
  const { internet, alpha } = await stoppedSites(t);
  const peer = await startPeer(internet, "office", 0);
  const block = "10.1.0.0/20";
  await Promise.all([
    loadPeer(peer, { child: { remote_ts: block } }),
    serve(peer.lan.host, 7000),
    serve(alpha.app.host, 7000),
  ]);
  setTunnels(alpha, tunnelTo(peer, { connections: [lanConnection(peer, { local_subnet: block })] }));
  await alpha.start();
  await untilTunnel(alpha, peer, { state: "up" });
  await afterPass(alpha);
  t.is(await connect(alpha.app.host, peer.lan.address, 7000), alpha.app.address);
  t.is(await connect(peer.lan.host, alpha.app.address, 7000), undefined);
});
