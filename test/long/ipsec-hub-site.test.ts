// CNFHubSite over real tunnels, whose selectors take everything as those of SDEWAN's overlay do.
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { lanConnection, loadPeer, setTunnels, siteLan, startPeer, tunnelTo } from "../support/ipsec-peers.ts";
import { afterPass, oneSite } from "../support/lab.ts";
import { sdewan } from "../support/offline.ts";
import test from "../support/serial.ts";
import { watchDevice } from "../support/wire.ts";

const virtualAddress = "172.22.0.7";

test("a hub site's traffic takes its tunnel as a Hub and as a Device, and no WAN once the tunnel is gone", async (t) => {
  const { site, internet } = await oneSite(t);
  const peer = await startPeer(internet, "office", 0);
  const call = () => connect(site.lan.host, peer.lan.address, 7000);
  const untilSeenAs = (address) => until(`the peer to see ${address}`, async () => (await call()) === address);
  const { providerDevice, address } = site.wan("net1");
  const watchWan = () => watchDevice(internet, providerDevice, address, `dst net ${peer.subnet}`);
  const hubSite = (spec) => sdewan("CNFHubSite", "office", { subnet: peer.subnet, ...spec });
  const run = async (...resources) => {
    setTunnels(site, ...resources);
    await afterPass(site);
  };
  await Promise.all([site.start(), loadPeer(peer), serve(peer.lan.host, 7000)]);
  const control = await watchWan();
  await call();
  t.true((await control.finish()).length > 0, "with no CNFHubSite, the calls leave by the WAN");

  const asHub = hubSite({ type: "Hub", hubip: peer.address });
  const wide = lanConnection(peer, { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0", mark: "30" });
  await run(asHub, tunnelTo(peer, { type: "VTI-based", connections: [wide] }));
  const wan = await watchWan();
  await untilSeenAs(site.lan.address);
  await run(asHub);
  t.is(await call(), undefined);

  const pools = { sites: { addrs: `${virtualAddress}/32` } };
  await loadPeer(peer, { connection: { pools: "sites" }, child: { remote_ts: undefined }, pools });
  const asDevice = [
    hubSite({ type: "Device", devicepip: virtualAddress }),
    sdewan("CNFRouteRule", "lan", { src: siteLan, table: "40" }),
  ];
  const asking = lanConnection(peer, {
    local_subnet: undefined,
    local_sourceip: "%config",
    remote_subnet: "0.0.0.0/0",
  });
  await run(...asDevice, tunnelTo(peer, { connections: [asking] }, "IpsecHost"));
  await untilSeenAs(virtualAddress);
  await run(...asDevice);
  t.is(await call(), undefined);
  t.deepEqual(await wan.finish(), []);
});
