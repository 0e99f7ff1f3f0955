// What services by name need to know of a site: where DNS is answered, and which address and ports the pod has.
import type { InputPolicy } from "../../cnf/firewall/compose.ts";
import type { Roles } from "../../cnf/roles.ts";
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Outcome, type Problem } from "../../native/errors/problem.ts";
import { contains, hostOf, type Address } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { SliceOptions } from "../settings/slices.ts";
import type { Slice } from "../slices/model.ts";
import type { NamespaceGroup } from "../slices/namespaces.ts";
import { peerStatusPort } from "../slices/numbers.ts";
import type { Inputs } from "../sources/inputs.ts";

/** One address at which the daemon answers DNS. */
export interface DnsListener {
  device: DeviceName;
  deviceIndex: number;
  address: Address;
  port: number;
  /** The device is the cluster network, and not an attachment or a shared LAN. */
  isCluster: boolean;
}

export interface ServiceContext {
  options: ReadonlyMap<string, SliceOptions>;
  onlySlices?: readonly string[];
  /** Some slices may be missing only because their resources cannot be read. */
  isPartial: boolean;
  hasClusterApi: boolean;
  /** This pod's address on the cluster network. Without one, nothing is imported into the cluster. */
  podAddress?: Address;
  /** A label by which a NetworkPolicy can leave this pod out. */
  podLabel?: [key: string, value: string];
  /** The ports that the daemon listens on, or that the settings open. */
  takenPorts: number[];
  /** This host's IPv4 addresses. */
  ownAddresses: Address[];
  listeners: DnsListener[];
}

interface Layout {
  slices: readonly Slice[];
  roles: Roles;
  network: Network;
}

/** The chart's Service leads to this port, whatever the settings say. */
const chartDnsPort = 53;
const nameLabels = ["app", "app.kubernetes.io/name"];

/** Returns the pod's device on the cluster network, unless that has been given a role. */
function clusterDevice({ roles, network }: Layout): DeviceName | undefined {
  const withRole = [...roles.wans, ...roles.lans, ...roles.attachments, ...roles.retired];
  const candidates = [...network.defaultRoutes.map(({ device }) => device), "eth0" as DeviceName];
  return candidates.find((name) => !withRole.includes(name) && prefixesOf(network.devices.get(name), 4).length > 0);
}

function optionProblems({ name, subject, localSubnet }: Slice, { settings }: Inputs): Problem[] {
  const range = settings.slices.get(name)?.serviceAddresses;
  if (!range || !localSubnet || contains(localSubnet, range)) return [];
  const message = `slices.${name}.serviceAddresses: ${range} is not in this site's part of the slice, ${localSubnet}, so no address is handed out. Choose a subnet there.`;
  return [problem("translation-refused", subject, message)];
}

export function resolveServiceContext(
  inputs: Inputs,
  { restPort, healthPort, tunnels, open, release }: InputPolicy & { release?: string },
  layout: Layout,
): Required<Outcome<ServiceContext>> {
  const { settings, inPod, hasClusterApi } = inputs;
  const { slices, roles, network } = layout;
  const addressesOf = (name: DeviceName | undefined): Address[] =>
    prefixesOf(name && network.devices.get(name), 4).map(hostOf);
  const cluster = inPod ? clusterDevice(layout) : undefined;
  const inSlices = slices.flatMap(({ attachment, topology }) => [
    ...(attachment ? [attachment] : []),
    ...(topology?.shares.flatMap(({ devices }) => devices) ?? []),
  ]);
  const problems = slices.flatMap((slice) => optionProblems(slice, inputs));
  const listen = (device: DeviceName, port: number): DnsListener[] => {
    const deviceIndex = network.devices.get(device)?.index ?? 0;
    return addressesOf(device).map((address) => ({
      device,
      deviceIndex,
      address,
      port,
      isCluster: device === cluster,
    }));
  };
  const listed = (settings.dns.interfaces ?? (release ? inSlices : [])).flatMap((device) => {
    if (device === cluster || inSlices.includes(device)) return listen(device, settings.dns.port);
    const subject = interfaceSubject(device);
    if ([...roles.wans, ...roles.retired].includes(device))
      problems.push(
        problem(
          "dns-failed",
          subject,
          `${device} is a WAN, where DNS is never answered. Take it out of dns.interfaces.`,
        ),
      );
    // `check` sees no devices, and the slices of a hub may come later.
    else if (network.devices.size > 0 && !inputs.slicesUnread) {
      const message = `${device} is in no slice, so no DNS is answered there. Make it a slice's interface, share it, or take it out of dns.interfaces.`;
      problems.push(problem("dns-failed", subject, message, "warning"));
    }
    return [];
  });
  if (settings.dns.port !== chartDnsPort && !settings.dns.interfaces && !release)
    problems.push(
      problem("option-unsupported", { object: "Site" }, "dns.port has no effect without dns.interfaces. Set that too."),
    );
  const listeners = distinct([...listed, ...(release && cluster ? listen(cluster, chartDnsPort) : [])], (one) =>
    JSON.stringify(one),
  );
  const value = {
    options: settings.slices,
    onlySlices: settings.onlySlices,
    isPartial: inputs.slicesUnread,
    hasClusterApi,
    podAddress: addressesOf(cluster)[0],
    podLabel: [...inputs.podLabels].find(([key]) => nameLabels.includes(key)),
    takenPorts: [restPort, healthPort, peerStatusPort, ...[...tunnels, ...open, ...listeners].map(({ port }) => port)],
    ownAddresses: [...network.devices.keys()].flatMap(addressesOf),
    listeners,
  };
  return { value, problems };
}

/** Warns of what cannot act without the cluster's API or its network. Only a daemon knows whether it has those. */
export function namespaceAdvice(
  { settings, hasClusterApi }: Inputs,
  groups: readonly NamespaceGroup[],
  { podAddress }: ServiceContext,
): Problem[] {
  if (hasClusterApi)
    return groups.flatMap(({ slice, subject, members }) => {
      const message = `Nothing is imported into the namespaces of slice ${slice}, as pods cannot call this daemon: it is no pod, or its cluster network is a WAN or a LAN. Run it as a pod with a cluster network of its own, or give the apps addresses in the slice.`;
      return members.length > 0 && !podAddress ? problem("import-refused", subject, message, "warning") : [];
    });
  const remedy = "Give the daemon a service account or --kubeconfig";
  return groups.flatMap(({ slice, subject, isIsolated }) => {
    const { namespaces } = settings.slices.get(slice) ?? {};
    const unused = `slices.${slice}.namespaces has no effect without a cluster's API. ${remedy}, or remove it.`;
    const unenforced = `Slice ${slice} is isolated, but without a cluster's API no pod's namespace is known. So reach admits no pod, and the attachment admits all. ${remedy}, or set slices.${slice}.isolationEnabled to false.`;
    return [
      ...(namespaces ? [problem("option-unsupported", subject, unused)] : []),
      ...(isIsolated ? [problem("isolation-unenforced", subject, unenforced)] : []),
    ];
  });
}
