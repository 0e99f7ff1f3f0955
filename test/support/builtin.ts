// A site on the built-in engine, and stock OpenVPN as its one peer.
import { beacon } from "../../deploy/lab/internet.ts";
import { editResources, stoppedSites } from "./lab.ts";
import { addSettings, keepOnePort, pathsOf } from "./paths.ts";
import { dialStockServer, ownFiles, startStockClient, startStockServer, useFiles } from "./stock-openvpn.ts";
import { appInFirstBlock } from "./upstream-site.ts";

export const builtin = ["--engine", "builtin"];
export const pathOf = async (site) => pathsOf(await site.status())[0];

/** `role` is ours. With `proxyMode`, the client dials that program, in that manner. Our daemon runs; the peer does not yet. */
export async function facingStock(t, role, { filesFor = ownFiles, settings = {}, proxyMode, wrapper, program } = {}) {
  const sites = await stoppedSites(t);
  const { internet, alpha, bravo } = sites;
  const isServer = role === "Server";
  const [own, peer] = isServer ? [alpha, bravo] : [bravo, alpha];
  const files = await filesFor(alpha, bravo);
  const [server, port] = [alpha.wan("net1").address, 11194];
  const address = proxyMode ? beacon.ipv4 : server;
  useFiles(own, isServer ? files.server : files.client);
  addSettings(own, settings);
  keepOnePort(own);
  editResources(own, "WorkerSliceGateway", (gateway) =>
    isServer
      ? Object.assign(gateway.spec.localGatewayConfig, { nodePort: port, nodePorts: [port] })
      : dialStockServer({ wan: () => ({ address }) })(gateway),
  );
  const between =
    proxyMode &&
    internet.start([process.execPath, "test/builtin/programs/udp-proxy.mjs", address, server, String(port), proxyMode]);
  await between?.prints(/listening/);
  const apps = { client: await appInFirstBlock(bravo), server: alpha.app };
  await own.start(builtin, wrapper);
  return {
    ...sites,
    own,
    peer,
    apps,
    files,
    between,
    dialled: { address, port },
    /** `more` goes at the end of its configuration. */
    startPeer: (more = "", { server: itsFiles, client } = files) =>
      isServer
        ? startStockClient(peer, client.ovpnConfigFile + more, { address, port, program })
        : startStockServer(peer, { ...itsFiles, ovpnConfigFile: itsFiles.ovpnConfigFile + more }, { program }),
  };
}

/** Makes a veth behave as a wire does: it sends no frame beyond its MTU, and joins those that it receives. */
export function sendOnlyFrames(host, device) {
  return host.run("ethtool", "--features", device, "tx-udp-segmentation", "off", "tso", "off", "gro", "on");
}
