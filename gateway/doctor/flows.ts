import { ikePorts } from "../../cnf/ipsec/numbers.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Flow } from "../../native/filters/model.ts";
import { knownPrefix, type Family, type Prefix } from "../../native/net/address.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { Layout, Tunnel } from "./layout.ts";

/** `name` completes "drops …". */
export type NamedFlow = Flow & { name: string };

/** A sample packet, to a port that no rule is likely to name. */
const sample = { family: 4, hook: "forward", protocol: "tcp", port: 54_321, state: "new" } as const;
const arriving = { ...sample, hook: "input", to: "" } as const;
const probeRange = knownPrefix("169.254.64.0/18");

/** The one flow that is tested when the site's layout is unknown. */
export const anyForwarding: NamedFlow = { ...sample, from: "", to: "", name: "forwarded traffic" };

function bothWays(flow: NamedFlow, back: Flow["state"], name: string = flow.name): NamedFlow[] {
  const { from, to, source, destination } = flow;
  return [flow, { ...flow, name, from: to, to: from, source: destination, destination: source, state: back }];
}

/** One packet of each kind that the site forwards, or that its tunnels need. */
export function flowsOf({ wans, implicitUplink, inside, tunnels, ipsec }: Layout, network: Network): NamedFlow[] {
  const subnetOn = (name: string, family: Family = 4): Prefix | undefined =>
    prefixesOf(
      [...network.devices.values()].find((device) => device.name === name),
      family,
    )[0];
  const uplinks = [...wans.flatMap(({ device, family }) => (family === 4 ? device : [])), implicitUplink ?? []].flat();
  const clusterDevice = network.defaultRoutes.find(({ family }) => family === 4)?.device;

  const outbound = inside.flatMap((from) =>
    wans.flatMap(({ device: to, family }) => {
      const source = subnetOn(from, family);
      const flow = { ...sample, family, from, to, source, name: `traffic from ${from} to ${to}` };
      return source ? bothWays(flow, "established", "replies") : [];
    }),
  );
  const through = ({ device: from, remoteSubnet: source }: Tunnel, to: string, state: Flow["state"]): NamedFlow[] =>
    bothWays({ ...sample, from, to, source, destination: subnetOn(to), state, name: `slice traffic on ${to}` }, state);
  // Most slices are not tracked, so a rule that accepts replies does nothing for them.
  const stateIn = ({ isTracked }: Tunnel): Flow["state"] => (isTracked ? "new" : "untracked");
  const onward = (tunnel: Tunnel): NamedFlow[] => {
    const common = { ...sample, from: tunnel.device, source: tunnel.remoteSubnet };
    const other = tunnels.find(({ transit, remoteSubnet }) => transit && remoteSubnet !== tunnel.remoteSubnet);
    const relayed = other && { ...common, to: other.device, destination: other.remoteSubnet, state: stateIn(tunnel) };
    return [
      ...(tunnel.transit && relayed ? [{ ...relayed, name: "transit between peers" }] : []),
      ...(tunnel.exit ? uplinks : []).flatMap((to) =>
        bothWays({ ...common, to, name: `peers' Internet traffic to ${to}` }, "established", "replies"),
      ),
    ];
  };
  const ofTunnel = (tunnel: Tunnel): NamedFlow[] => [
    ...[tunnel.attachment ?? [], tunnel.sharedLans].flat().flatMap((to) => through(tunnel, to, stateIn(tunnel))),
    ...onward(tunnel),
    ...(tunnel.isTranslated && clusterDevice ? through(tunnel, clusterDevice, "new") : []),
    ...uplinks.map((from): NamedFlow => {
      const { listensOn } = tunnel;
      const common = { ...arriving, from, destination: subnetOn(from) };
      return listensOn
        ? { ...common, ...listensOn, name: `peers' calls to ${listensOn.protocol} port ${listensOn.port}` }
        : { ...common, protocol: "udp", state: "established", name: "the servers' answers" };
    }),
    {
      ...arriving,
      from: tunnel.device,
      source: probeRange,
      destination: probeRange,
      protocol: "icmp",
      port: undefined,
      state: "untracked",
      name: "the tunnels' probes",
    },
  ];
  const ikeState = ipsec.every(({ dials }) => dials) ? "established" : "new";
  const ike = (ipsec.length > 0 ? uplinks : []).flatMap((from) =>
    ikePorts.map((port): NamedFlow => {
      const name = `IKE on udp port ${port}`;
      return { ...arriving, from, destination: subnetOn(from), protocol: "udp", port, state: ikeState, name };
    }),
  );
  const byIpsec = distinct(ipsec.map(({ device }) => device)).flatMap((to) =>
    inside.flatMap((from) =>
      bothWays({ ...sample, from, to, source: subnetOn(from), name: `IPsec traffic on ${from}` }, "new"),
    ),
  );
  return [...outbound, ...tunnels.flatMap(ofTunnel), ...ike, ...byIpsec];
}
