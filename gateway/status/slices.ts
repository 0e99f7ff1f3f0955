import { problem, type Problem } from "../../native/errors/problem.ts";
import { contains, parseAddress, parsePrefix } from "../../native/net/address.ts";
import type { Site } from "../site/site.ts";
import { describeEndpoint } from "../slices/endpoints.ts";
import type { NumberedSlice } from "../slices/model.ts";
import { upstreamBlock } from "../slices/numbers.ts";
import { carriesAnything, carriesByTopology } from "../slices/translation.ts";
import { classStatuses } from "./multipath.ts";
import { handedOut, sliceServices, type ObservedServices } from "./services.ts";
import { topologyStatus } from "./topology.ts";
import type { AppPod, GatewayStatus, SliceStatus } from "./types.ts";

const maxNamed = 3;

export function sliceStatus(
  slice: NumberedSlice,
  site: Site,
  appPods: AppPod[],
  services: ObservedServices,
): SliceStatus {
  const { translations } = site;
  const { name, attachment, subnet, localSubnet, qos } = slice;
  const { exposed = [], reached = [], source = "" } = translations.find((one) => one.slice === slice) ?? {};
  return {
    name,
    interface: attachment,
    subnet,
    localSubnet,
    qos,
    appPods,
    tellPeers: !site.untoldSlices.includes(name),
    allowSpeedtest: slice.allowSpeedtest,
    expose: exposed.map(({ address, port, protocol, to, target, endpoints }) => ({
      address,
      port,
      protocol,
      to: `${to.host}:${to.port}`,
      target,
      endpoints: endpoints.map(describeEndpoint),
    })),
    reach: reached.map(({ to, ...rest }) => ({ ...rest, to: `${to.host}:${to.port}`, source })),
    ...topologyStatus(slice),
    ...classStatuses(slice),
    ...sliceServices(name, site, services),
  };
}

/** Why the slice's tunnels can carry no traffic even when they are up, or undefined if they can. */
export function whyUseless(name: string, { slices, translations }: Site): string | undefined {
  if (slices.some((slice) => slice.name === name && (slice.attachment ?? carriesByTopology(slice)))) return undefined;
  const translation = translations.find(({ slice }) => slice.name === name);
  if (!translation) return "its slice has no attachment, expose or reach, so it can carry nothing";
  const isOpen =
    translation.hasServices ||
    translation.reached.length > 0 ||
    translation.exposed.some(({ endpoints }) => endpoints.length > 0);
  return isOpen ? undefined : "nothing that its slice exposes has an address to go to, so it can carry nothing";
}

/** Warns that the Services for `reach` cannot be made. For a daemon without access to its own cluster's API. */
export function reachServiceProblems({ translations }: Site): Problem[] {
  return translations.flatMap(({ slice, reached: [first] }) => {
    if (!first) return [];
    const message = `Without this cluster's API, no Service ${first.service} is kept. Give the pod a service account, or --kubeconfig.`;
    return problem("service-impossible", slice.subject, message, "warning");
  });
}

function unattachedProblems(slice: NumberedSlice, { translations, memory }: Site): Problem[] {
  const { name, subject, localSubnet } = slice;
  // If the slice has a closed device, that device's problem already says more.
  const hasClosedDevice = memory.members.some((member) => member.slice === name && !member.wasAttached);
  if (carriesAnything(slice, translations) || !localSubnet || hasClosedDevice) return [];
  const message =
    `No annotated device or LAN lies in ${localSubnet}, so slice ${name} carries nothing. ` +
    `Add one ("slicegate attachment" prints it), or set interface, share, namespaces, expose or reach under slices.${name}.`;
  return [problem("slice-unattached", subject, message)];
}

/**
 * A problem if the slice uses addresses outside its first /24 while a peer runs upstream's server, which passes only
 * that block.
 */
function firstBlockProblems(
  { name, subject, localSubnet }: NumberedSlice,
  status: SliceStatus | undefined,
  gateways: readonly GatewayStatus[],
  services: ObservedServices,
): Problem[] {
  const server = gateways.find(
    ({ slice, role, peerKind }) => slice === name && role === "Client" && peerKind === "stock",
  );
  if (!server || !localSubnet || !status) return [];
  const block = upstreamBlock(localSubnet);
  const strays = [
    ...status.appPods.map((pod) => ({ what: `pod ${pod.namespace}/${pod.name}`, address: pod.address })),
    ...status.expose.map(({ to, address }) => ({ what: `exposed ${to}`, address })),
    ...status.reach.map(({ service, source }) => ({ what: `Service ${service}`, address: source })),
    ...status.share.map(({ subnet, as }) => ({ what: `shared ${subnet}`, address: as })),
    ...handedOut(name, services),
  ].filter(({ address }) => !contains(block, parseAddress(address) ?? parsePrefix(address) ?? block));
  const named = strays.slice(0, maxNamed).map(({ what, address }) => `${what} (${address})`);
  const more = strays.length > maxNamed ? ` and ${strays.length - maxNamed} more` : "";
  const message = `${server.peer ?? "A peer"} runs upstream's server, which passes only ${block}. That leaves out ${named.join(", ")}${more}. Give them addresses there.`;
  return strays.length > 0 ? [problem("beyond-first-block", subject, message)] : [];
}

export function sliceProblems(
  site: Site,
  slices: readonly SliceStatus[],
  gateways: readonly GatewayStatus[],
  services: ObservedServices,
): Problem[] {
  return site.slices.flatMap((slice, index) => [
    ...unattachedProblems(slice, site),
    ...firstBlockProblems(slice, slices[index], gateways, services),
  ]);
}
