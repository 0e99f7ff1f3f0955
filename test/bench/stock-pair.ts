import { buildTwoSites } from "../../deploy/lab/topology.ts";
import { secretFiles, startStockClient, startStockServer } from "../support/stock-openvpn.ts";
import { appInFirstBlock } from "../support/upstream-site.ts";

export const handTuning = "fast-io\nsndbuf 2097152\nrcvbuf 2097152\n";

/** The baseline: stock OpenVPN at both sites with upstream's files, and `more` lines in each. Alpha has two addresses. */
export async function stockPair(lab, more = "") {
  const sites = await buildTwoSites(lab);
  const { alpha, bravo } = sites;
  const [{ address, nextHop }, second] = alpha.uplinks;
  const files = secretFiles(alpha);
  await alpha.pod.ip(
    `rule add from ${second.address} table 2`,
    `route add default via ${second.nextHop} table 2`,
    `route replace default via ${nextHop}`,
  );
  await startStockServer(alpha, { ...files, ovpnConfigFile: `${files.ovpnConfigFile}multihome\n${more}` });
  await startStockClient(bravo, `${secretFiles(bravo).ovpnConfigFile}remote ${second.address} 11194\n${more}`, {
    address,
    port: 11194,
  });
  await appInFirstBlock(bravo);
  return {
    ...sites,
    /** As upstream's sidecar does it. */
    shape: (kbps) =>
      bravo.pod.run(...`tc qdisc replace dev tun0 root tbf rate ${kbps}kbit burst 32kbit latency 500ms`.split(" ")),
  };
}
