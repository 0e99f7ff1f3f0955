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
export function flowsOf({ wans, implicitUplink, inside, tunnels }: Layout, network: Network): NamedFlow[] {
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
  const ofTunnel = (tunnel: Tunnel): NamedFlow[] => [
    // Traffic inside a slice is not tracked, so a rule that accepts replies does nothing for it.
    ...(tunnel.attachment ? through(tunnel, tunnel.attachment, "untracked") : []),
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
  return [...outbound, ...tunnels.flatMap(ofTunnel)];
}
