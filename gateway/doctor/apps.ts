// An app can reach its gateway and still lack a route to the rest of the slice. Calls to it then hang.
import { readFileSync } from "node:fs";
import { addressAt, contains, hostOf, parseAddress, parsePrefix, type Address } from "../../native/net/address.ts";
import { prefixesOf } from "../../native/net/network.ts";
import { ArpSocket } from "../../native/sockets/arp.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { pingAs } from "../../native/sockets/return-echo.ts";
import type { SliceStatus } from "../status/types.ts";
import { kernelOf, type DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { firstAnswer } from "./probing.ts";

/** Of each slice. Each takes up to eight sockets. */
const mostApps = 32;

interface App {
  name: string;
  address: Address;
}

/** The slice's pods or, where none is known, the hosts that the gateway has lately talked to on its attachment. */
function appsOf({ appPods, interface: device, localSubnet = "" }: SliceStatus): App[] {
  const subnet = parsePrefix(localSubnet);
  const neighbours = readFileSync("/proc/net/arp", "utf8")
    .split("\n")
    .map((line) => line.split(/\s+/))
    .flatMap(([address = "", , , , , on]) => (on === device ? { name: address, address } : []));
  const pods = appPods.map(({ namespace, name, address }) => ({ name: `${namespace}/${name}`, address }));
  return (pods.length > 0 ? pods : neighbours).flatMap(({ name, address: text }) => {
    const address = parseAddress(text);
    return address && subnet && contains(subnet, address) ? { name, address } : [];
  });
}

/** Whether the app answers a ping from `far` through this gateway. Undefined if it does not even answer the gateway's own. */
async function hasRouteBack(
  binding: Binding,
  own: Address,
  far: Address,
  { address }: App,
): Promise<boolean | undefined> {
  const arp = new ArpSocket(binding);
  await firstAnswer<true>((onAnswer) => arp.send(address, address, () => onAnswer(true)));
  arp.close();
  const mac = arp.answeredBy;
  const answers = async (source: Address): Promise<true | undefined> =>
    mac && firstAnswer<true>((onAnswer) => pingAs(binding, mac, source, address, () => onAnswer(true)));
  const [near, routed] = await Promise.all([answers(own), answers(far)]);
  return routed ?? (near && false);
}

async function checkSlice(context: DoctorContext, slice: SliceStatus): Promise<Finding[]> {
  const { ok, skipped, warning } = findingsOf("apps", slice.name);
  const apps = appsOf(slice).slice(0, mostApps);
  const gateway = context.status?.gateways.find((one) => one.slice === slice.name && one.remoteSubnet);
  const remoteSubnet = parsePrefix(gateway?.remoteSubnet ?? "");
  if (apps.length === 0 || !remoteSubnet) return [];
  const { network } = kernelOf(context, "CAP_NET_ADMIN", "CAP_NET_RAW");
  const live = [...network.devices.values()].find(({ name }) => name === slice.interface);
  const [own] = prefixesOf(live, 4).map(hostOf);
  if (!live || !own) return [];
  const binding: Binding = {
    family: 4,
    device: live.name,
    deviceIndex: live.index,
    source: { address: own, mac: live.mac },
  };
  const far = addressAt(remoteSubnet, 1);
  const verdicts = await Promise.all(apps.map((app) => hasRouteBack(binding, own, far, app)));
  const namesOf = (verdict: boolean): string[] =>
    apps.flatMap(({ name }, index) => (verdicts[index] === verdict ? name : []));
  const [routed, unrouted] = [namesOf(true), namesOf(false)];
  if (unrouted.length === 0)
    return [routed.length > 0 ? ok(`${listed(routed)}: the route back leads here.`) : skipped("No app answers pings.")];
  return [
    warning(
      `${listed(unrouted)}: no route back to the slice. A ping from ${own} is answered, and one from ${far} is not.`,
      `In each app, run "ip route add ${slice.subnet} via ${own}", or check its firewall. For pods, put that route in their network, as "slicegate attachment" does.`,
    ),
  ];
}

/** Checks that the apps on each slice's attachment send their answers to other sites through this gateway. */
export async function checkApps(context: DoctorContext): Promise<Finding[]> {
  const findings: Finding[] = [];
  if (!context.runsHere) return findings;
  for (const slice of context.status?.slices ?? []) findings.push(...(await checkSlice(context, slice)));
  return findings;
}
