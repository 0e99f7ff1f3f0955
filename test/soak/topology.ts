// Turns on every setting of a network of sites, with traffic that uses it. Red and gold begin balanced.
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { readDocuments, writeDocuments } from "../support/lab.ts";
import { addSettings } from "../support/paths.ts";

/** Alpha is its relay. The other two have no gateway to each other, and no edit touches its files. */
export const relayedSlice = { name: "gold", net: "10.2", port: 31_030, device: "app3", protocol: "udp" };

export function dropDirectGateway([relay, ...spokes]) {
  for (const { files } of spokes) {
    const file = join(files.resources, `${relayedSlice.name}.yaml`);
    const isKept = ({ spec }) => [undefined, relay.name].includes(spec.remoteGatewayConfig?.clusterName);
    writeDocuments(file, readDocuments(file).filter(isKept));
  }
}

async function addLan(site, net) {
  const { lab } = site.pod;
  const host = await lab.host(`shop-${site.name}`);
  await lab.link(
    { host: site.pod, device: "shop0", addresses: [`${net}.1/24`] },
    { host, device: "eth0", addresses: [`${net}.10/24`, `${net}.11/24`], via: `${net}.1` },
  );
  return host;
}

/**
 * Red carries a LAN of alpha's as it is and one of bravo's by a map, and bravo's uses alpha as its exit. Resolves to
 * the hosts' roles, the addresses that other slices must not reach, and the flows that work while nothing is wrong.
 */
export async function addTopology([alpha, bravo, charlie]) {
  const [plain, mapped] = await Promise.all([addLan(alpha, "172.20.0"), addLan(bravo, "192.168.1")]);
  const udp = { protocol: "udp", port: 7000 };
  const add = (site, bySlice, others = {}) =>
    addSettings(site, (settings) => {
      for (const [name, options] of Object.entries(bySlice))
        settings.slices[name] = {
          multipath: name === "blue" ? "failover" : "balance",
          ...settings.slices[name],
          ...options,
        };
      Object.assign(settings, others);
    });
  add(
    alpha,
    {
      red: { share: [{ subnet: "172.20.0.0/24" }], exit: true, allow: [{ from: "bravo", to: "0.0.0.0/0", ...udp }] },
      gold: { transit: true, allow: [{ from: ["bravo", "charlie"], to: ["bravo", "charlie"], ...udp }] },
    },
    { lans: ["shop0"] },
  );
  const members = [{ slice: "red", peer: "alpha" }, ...["net1", "net2"].map((wan) => ({ wan, metric: 2 }))];
  add(
    bravo,
    {
      red: { share: [{ subnet: "192.168.1.0/24", as: "10.1.17.0/24" }], routes: { alpha: ["172.20.0.0/24"] } },
      blue: { allow: [{ from: "alpha", to: "10.1.16.0/20", ...udp }] },
      gold: { relay: "alpha" },
    },
    {
      lans: ["shop0"],
      policies: { inspected: { members } },
      rules: [{ source: "192.168.1.0/24", policy: "inspected" }],
    },
  );
  add(charlie, { gold: { relay: "alpha" } });
  return {
    roles: [
      { host: plain, name: plain.name, network: "red", address: "172.20.0.10", secretTargets: ["10.1.17.10"] },
      { host: mapped, name: mapped.name, network: "red", address: "192.168.1.10", secretTargets: ["172.20.0.10"] },
      { host: mapped, name: "browser-bravo", address: "192.168.1.11", openTargets: [beacon.ipv4] },
    ],
    redAddresses: ["172.20.0.10", "10.1.17.10"],
    flows: [
      ["shop-alpha", "shop-bravo"],
      ["shop-bravo", "shop-alpha"],
      ["browser-bravo", "internet"],
      ["gold-bravo", "gold-charlie"],
      ["gold-charlie", "gold-bravo"],
    ],
  };
}
