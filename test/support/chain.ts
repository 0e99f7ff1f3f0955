// A cloud and two shops, each paired with the other two. Both shops' LANs are 192.168.1.0/24.
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { connect } from "../../deploy/lab/traffic.ts";
import { afterPass } from "./lab.ts";
import { pairOnce } from "./pair-once.ts";
import { addSettings } from "./paths.ts";

async function renumberLan(site) {
  await site.pod.ip("address flush dev net3", "address add 192.168.1.1/24 dev net3");
  await site.lan.host.ip(
    "address flush dev eth0",
    "address add 192.168.1.10/24 dev eth0",
    "route add default via 192.168.1.1",
  );
  [site.lan.address, site.addresses.lan] = ["192.168.1.10", "192.168.1.1"];
  site.annotate([
    { name: "red", interface: "net0", ipAddress: site.addresses.slice },
    ...site.uplinks.map(({ device, address, nextHop }) => ({
      interface: device,
      ipAddress: address,
      gwipaddress: nextHop,
      name: device,
    })),
    { name: "office", interface: "net3", ipAddress: site.addresses.lan },
  ]);
}

/** The cloud is both shops' server, and east is west's. Their daemons are not started. */
export async function buildChain(lab) {
  const internet = await buildInternet(lab);
  const sites = await Promise.all(["cloud", "east", "west"].map((name, index) => Site.build(internet, name, index)));
  const [cloud, east, west] = sites;
  await Promise.all([pairOnce(lab, sites), renumberLan(east), renumberLan(west)]);
  return { lab, internet, sites, cloud, east, west, web: { host: internet, address: beacon.ipv4 } };
}

/** Replaces the options of the slice red, and any other settings that are given. */
export function writeOptions(site, red, others = {}) {
  addSettings(site, { slices: { red }, ...others });
}

export async function setOptions(site, red, others) {
  writeOptions(site, red, others);
  await afterPass(site);
}

/** Drops all between two sites' WANs, and nothing else. Resolves to a function that ends that. */
export async function separate(internet, one, other) {
  const [ours, theirs] = [one, other].map(({ uplinks }) => `{ ${uplinks.map(({ address }) => address).join()} }`);
  const rules = `ip saddr ${ours} ip daddr ${theirs} drop; ip saddr ${theirs} ip daddr ${ours} drop;`;
  await internet.nft(`table inet apart { chain passing { type filter hook forward priority 0; ${rules} }; }`);
  return () => internet.nft("delete table inet apart");
}

export function gatewayTo({ gateways }, { name }) {
  return gateways.find(({ peer }) => peer === name);
}

export function explain(site, source, destination, port = 80, more = "") {
  return site.get(`/v1/explain?source=${source}&destination=${destination}&port=${port}${more}`);
}

/**
 * Makes each call, and resolves to what its server says by the call's name: the client's address, or undefined.
 * A call is `[host, address, port, source]`, where `source` is the client's address as `site` gets it. Fails the test
 * where that site's `explain` does not agree with the packets.
 */
export async function tryCalls(t, site, calls) {
  const results = Object.entries(calls).map(async ([name, [host, address, port, source]]) => {
    const answer = await connect(host, address, port);
    const { outcome, steps } = await explain(site, source, address, port);
    const passes = ["slice", "wan", "routed", "local"].includes(outcome);
    t.is(passes, answer !== undefined, `explain on ${name}: ${steps.join(" ")}`);
    return [name, answer];
  });
  return Object.fromEntries(await Promise.all(results));
}
