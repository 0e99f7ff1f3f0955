// Prints the second network that puts app pods in a slice.
import type { Command } from "commander";
import { stringify } from "yaml";
import { Failure } from "../../native/errors/failure.ts";
import { addressAt, knownPrefix, lengthOf, prefixFrom, type Address, type Prefix } from "../../native/net/address.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { resolveSite } from "../site/site.ts";
import { hashedChoice, upstreamBlock } from "../slices/numbers.ts";
import { InputFiles } from "../sources/inputs.ts";
import type { SliceStatus, Status } from "../status/types.ts";
import { noSiteMemory, noSourceMemory } from "../store/memory.ts";
import { fetchJson } from "./client.ts";
import { hasInputFlags, siteOptions, type ClientFlags, type InputFlags } from "./flags.ts";
import { report } from "./output.ts";
import { UsageError } from "./usage-error.ts";

export interface AttachmentFlags extends InputFlags, ClientFlags {
  slice: string;
  type: "bridge" | "macvlan" | "ovn";
  master?: string;
  firstBlock?: boolean;
  shared?: boolean;
}

interface Layout {
  slice: string;
  sliceSubnet: Prefix;
  /** The network that pods are on, the gateway's address in it, and what apps get. */
  subnet: Prefix;
  gateway: Address;
  first: Address;
  last: Address;
}

/** A new pod inherits forwarding from its node, and would forward the apps' packets before it has any guard. */
const noForwarding = { type: "tuning", sysctl: { "net.ipv4.ip_forward": "0" } };

/** The subnet's first addresses are kept for the gateway and for `expose`. */
const reservedAddresses = 15;

function layOut(
  { name, subnet: whole, localSubnet = "" }: Pick<SliceStatus, "name" | "subnet" | "localSubnet">,
  firstBlock: boolean,
): Layout {
  const subnet = knownPrefix(localSubnet);
  const size = 2 ** (32 - lengthOf(firstBlock ? upstreamBlock(subnet) : subnet));
  const first = addressAt(subnet, Math.min(reservedAddresses + 1, size / 2));
  return {
    slice: name,
    sliceSubnet: knownPrefix(whole),
    subnet,
    gateway: addressAt(subnet, 1),
    first,
    last: addressAt(subnet, size - 2),
  };
}

function forMultus(
  { slice, sliceSubnet, subnet, gateway, first, last }: Layout,
  { type, master, shared }: AttachmentFlags,
): { objects: object[]; use: string[] } {
  const routes = [{ dst: sliceSubnet, gw: gateway }];
  // host-local allocates per node, which is enough for a bridge. macvlan spans nodes, and needs whereabouts.
  const link = type === "bridge" ? { bridge: `slice${hashedChoice(slice, 1e9)}` } : { master, mode: "bridge" };
  const ipam =
    type === "bridge"
      ? { type: "host-local", ranges: [[{ subnet, rangeStart: first, rangeEnd: last }]], routes }
      : { type: "whereabouts", range: subnet, range_start: first, range_end: last, routes };
  const definition = (name: string, config: object): object => ({
    apiVersion: "k8s.cni.cncf.io/v1",
    kind: "NetworkAttachmentDefinition",
    metadata: { name },
    spec: { config: JSON.stringify({ cniVersion: "0.3.1", name, ...config }, undefined, 2) },
  });
  const address = prefixFrom(gateway, lengthOf(subnet));
  // Of two gateways, the active one adds the address itself.
  const fixed = shared ? {} : { type: "static", addresses: [{ address }] };
  return {
    objects: [
      definition(slice, { type, ...link, ipam }),
      definition(`${slice}-gateway`, { plugins: [{ type, ...link, ipam: fixed }, noForwarding] }),
    ],
    use: [
      `App pods: k8s.v1.cni.cncf.io/networks: ${slice}`,
      shared
        ? `The gateways, in the chart's values: networks: [{ name: ${slice}-gateway, ips: [${address}] }]`
        : `The gateway's pod: k8s.v1.cni.cncf.io/networks: ${slice}-gateway`,
    ],
  };
}

function forOvn({ slice, sliceSubnet, subnet, gateway, first, last }: Layout): { objects: object[]; use: string[] } {
  // OVN's own router takes the address in the network's `gateway` field, so that must differ from ours.
  const router = prefixFrom(addressAt(subnet, 2), lengthOf(subnet));
  const afterApps = addressAt(prefixFrom(last), 1);
  const end = addressAt(subnet, 2 ** (32 - lengthOf(subnet)) - 1);
  const excludeIps = [
    `${gateway}..${addressAt(prefixFrom(first), -1)}`,
    ...(afterApps === end ? [] : [`${afterApps}..${end}`]),
  ].join(" ");
  const nfn = (more: object): string =>
    `k8s.plugin.opnfv.org/nfn-network: '${JSON.stringify({ type: "ovn4nfv", interface: [{ name: slice, interface: "net0", ...more }] })}'`;
  const spec = { cniType: "ovn4nfv", ipv4Subnets: [{ name: "subnet1", subnet, gateway: router, excludeIps }] };
  return {
    objects: [{ apiVersion: "k8s.plugin.opnfv.org/v1alpha1", kind: "Network", metadata: { name: slice }, spec }],
    use: [
      `App pods: ${nfn({})}`,
      `     and: ovnNetworkRoutes: '${JSON.stringify([{ dst: sliceSubnet, gw: gateway, dev: "net0" }])}'`,
      `The gateway's pod: ${nfn({ ipAddress: gateway })}`,
    ],
  };
}

function readSlices(flags: AttachmentFlags): Pick<SliceStatus, "name" | "subnet" | "localSubnet">[] {
  const inputs = new InputFiles(flags, noSourceMemory).read();
  const site = resolveSite(
    inputs,
    siteOptions(flags),
    { devices: new Map(), defaultRoutes: [] },
    noSiteMemory,
    Date.now(),
  );
  const faults = site.problems.filter(({ severity }) => severity === "error").map(({ message }) => message);
  if (site.slices.length === 0 && faults.length > 0) throw new Failure(faults.join("\n"));
  return site.slices;
}

export async function attachment(flags: AttachmentFlags, command: Command): Promise<number> {
  if ((flags.type === "macvlan") !== (flags.master !== undefined))
    throw new UsageError("--type macvlan and --master, the nodes' device that it lies on, go together.");
  const status = hasInputFlags(command) ? undefined : await fetchJson<Status>("/v1/status", "interfaces", flags);
  const slices = status?.slices ?? readSlices(flags);
  const slice = slices.find(({ name }) => name === flags.slice);
  if (!slice)
    throw new Failure(
      `There is no slice ${flags.slice} here.${didYouMean(
        flags.slice,
        slices.map(({ name }) => name),
      )}`,
    );
  if (!slice.localSubnet)
    throw new Failure(`Slice ${slice.name} has no subnet in this cluster yet. Wait for its first gateway.`);

  const hasStockServer = status?.gateways.some(
    (one) => one.slice === slice.name && one.role === "Client" && one.peerKind === "stock",
  );
  const layout = layOut(slice, flags.firstBlock ?? hasStockServer ?? false);
  const { objects, use } = flags.type === "ovn" ? forOvn(layout) : forMultus(layout, flags);
  const list = { apiVersion: "v1", kind: "List", items: objects };
  return report(list, flags.json, () => [
    [
      "# Annotations that put a pod on this network:",
      ...use.map((line) => `#   ${line}`),
      objects
        .map((object) => stringify(object))
        .join("---\n")
        .trimEnd(),
    ].join("\n"),
  ]);
}
