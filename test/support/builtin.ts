// A site on the built-in engine, and stock OpenVPN as its one peer.
import { beacon } from "../../deploy/lab/internet.ts";
import { editResources, stoppedSites } from "./lab.ts";
import { addSettings, keepOnePort, pathsOf } from "./paths.ts";
import { dialStockServer, ownFiles, startStockClient, startStockServer, useFiles } from "./stock-openvpn.ts";
import { appInFirstBlock } from "./upstream-site.ts";

export const builtin = ["--engine", "builtin"];
export const pathOf = async (site) => pathsOf(await site.status())[0];

/**
 * `role` is ours. Our daemon runs; the peer does not yet. With `proxyMode`, the client dials udp-proxy.mjs in that mode.
 * `proxyFor` gives another such program, and its last arguments.
 */
export async function facingStock(t, role, options = {}) {
  const { filesFor = ownFiles, settings = {}, engine = "builtin", proxyMode, proxyFor, wrapper, program } = options;
  const sites = await stoppedSites(t);
  const { internet, alpha, bravo } = sites;
  const isServer = role === "Server";
  const [own, peer] = isServer ? [alpha, bravo] : [bravo, alpha];
  const files = await filesFor(alpha, bravo);
  const [server, port] = [alpha.wan("net1").address, 11194];
  const [proxy, ...proxyArgs] = proxyFor?.(files, own.folder) ?? (proxyMode ? ["udp-proxy.mjs", proxyMode] : []);
  const address = proxy ? beacon.ipv4 : server;
  useFiles(own, isServer ? files.server : files.client);
  addSettings(own, settings);
  keepOnePort(own);
  editResources(own, "WorkerSliceGateway", (gateway) =>
    isServer
      ? Object.assign(gateway.spec.localGatewayConfig, { nodePort: port, nodePorts: [port] })
      : dialStockServer({ wan: () => ({ address }) })(gateway),
  );
  const between =
    proxy &&
    internet.start([process.execPath, `test/builtin/programs/${proxy}`, address, server, String(port), ...proxyArgs]);
  await between?.prints(/listening/);
  const apps = { client: await appInFirstBlock(bravo), server: alpha.app };
  await own.start(["--engine", engine], wrapper);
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
