// The chain of three sites with its daemons and servers, started before the tests of the file that imports this.
import { Lab } from "../../deploy/lab/lab.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { serve } from "../../deploy/lab/traffic.ts";
import { buildChain, setOptions } from "./chain.ts";
import test from "./serial.ts";

const lab = new Lab();
export const { internet, sites, cloud, east, west, web } = await buildChain(lab);
export const shares = {
  east: [{ subnet: "192.168.1.0/24", as: "10.1.17.0/24" }],
  west: [{ subnet: "192.168.1.0/24", as: "10.1.33.0/24" }],
};
/** The shops' LAN hosts, as their peers see them. */
export const [eastTill, westTill] = ["10.1.17.10", "10.1.33.10"];
export const cloudLan = "192.168.10.0/24";

test.after.always(() => lab.close());
test.before(async () => {
  const hosts = [
    internet,
    cloud.pod,
    east.pod,
    cloud.node.host,
    ...sites.flatMap(({ app, lan }) => [app.host, lan.host]),
  ];
  await Promise.all([...hosts.map((host) => serve(host, 80)), serve(cloud.app.host, 5432), startSites(...sites)]);
});

/** Sets all three sites' options. The shops share their LANs unless told otherwise. */
export function setAll(options = {}) {
  const defaults = { cloud: { allowAll: true }, east: { share: shares.east }, west: { share: shares.west } };
  const ofSite = ({ name }) => {
    const merged = { ...defaults[name], ...options[name] };
    return merged.allow ? { ...merged, allowAll: false } : merged;
  };
  return Promise.all(sites.map((site) => setOptions(site, ofSite(site), { policies: {}, rules: [] })));
}

/** Sends one IP packet of a protocol that has no ports, from any source. */
export function sendRaw(host, to, text, source) {
  const from = source ? `,bind=${source},transparent` : "";
  return host.start(["socat", "-u", "-", `IP4-SENDTO:${to}:253${from}`], { input: text }).succeeds();
}
