import { distinct } from "../../native/collections/diff.ts";
import type {
  GatewayStatus,
  LineStatus,
  PathStatus,
  PolicyStatus,
  QueueStatus,
  SliceStatus,
  Status,
} from "../status/types.ts";
import { ipsecTable } from "./ipsec-table.ts";
import { byteSize, milliseconds, rate, table, type Cell, counted } from "./output.ts";
import { serviceTable } from "./services.ts";
import type { TextStyle, Tone } from "./terminal.ts";
import { trafficTable } from "./traffic-table.ts";

/** The previous status and its age, to compute rates from. */
export interface PreviousStatus {
  status: Status;
  agoMs: number;
}

const maxRoutesShown = 20;
const maxPeersNamed = 6;
const maxPodsShown = 10;

const stateTones: Partial<Record<string, Tone>> = {
  online: "good",
  up: "good",
  degraded: "doubtful",
  pending: "doubtful",
  disabled: "faint",
};

const budgetTones = { within: "good", near: "doubtful", over: "bad" } as const;

function stateCell({ state, active, drained }: { state: string; active?: boolean; drained?: boolean }): Cell {
  const text = [state, active && "active", drained && "drained"].filter(Boolean).join(", ");
  return { text, tone: drained ? "doubtful" : (stateTones[state] ?? "bad") };
}

function pathCells(path: PathStatus): Cell[] {
  const { id, state, standing, keys, wan, rttMs, lossPercent, mtu, cipher, engine } = path;
  const remarks = [
    ...(["good", "down"].includes(standing) ? [] : [standing]),
    ...(keys === "old" ? ["old keys"] : []),
    ...(path.overBudget ? ["over budget"] : []),
    ...(path.drained ? ["drained"] : []),
  ];
  const text = `${id}: ${[state, ...(path.active ? ["active"] : []), ...remarks].join(", ")}`;
  const toneIfUp = remarks.length > 0 ? "doubtful" : "good";
  const tone = state === "down" ? "bad" : toneIfUp;
  const loss = lossPercent === undefined ? "" : `${Math.round(lossPercent)} %`;
  return [{ text, tone }, wan, milliseconds(rttMs), loss, mtu, cipher, engine];
}

function gatewayRows({ name, role, remoteSubnet, via, state, paths }: GatewayStatus): Cell[][] {
  const own = [name, role, via ? `${remoteSubnet ?? ""} via ${via}`.trim() : remoteSubnet, stateCell({ state })];
  const rows = paths.map((path, index) => [...(index === 0 ? own : own.map(() => " ")), ...pathCells(path)]);
  return rows.length > 0 ? rows : [own];
}

function usageRows(wans: Status["wans"]): Cell[][] {
  const shown = wans.filter(({ metered, usage }) => metered || usage.budget);
  return distinct(shown, ({ device }) => device).map(({ name, usage }) => {
    const { receivedBytes, sentBytes, budget, monthEnd } = usage;
    const used = budget && {
      text: `${Math.floor((100 * (receivedBytes + sentBytes)) / budget.bytes)} %, ${budget.state} budget`,
      tone: budgetTones[budget.state],
    };
    const sizes = [byteSize(receivedBytes), byteSize(sentBytes), budget && byteSize(budget.bytes)];
    return [name, ...sizes, used, monthEnd.slice(0, 10)];
  });
}

function policyRow({ name, members, lastResort }: PolicyStatus): Cell[] {
  const used = members.flatMap(({ wan, percent }) => (percent > 0 ? `${wan} ${Math.round(percent)} %` : []));
  const spare = members.flatMap(({ wan, percent }) => (percent === 0 ? wan : []));
  return [name, used.join(", "), spare.join(", "), lastResort];
}

function sliceRow({ name, interface: device, subnet, qos, appPods }: SliceStatus): Cell[] {
  const rates = [qos.guaranteedKbps, qos.ceilingKbps].map(rate);
  return [name, device, subnet, ...rates, qos.priority, qos.dscpClass, appPods.length];
}

function describeTarget({ to, target, endpoints }: SliceStatus["expose"][number]): string {
  const [first, second] = endpoints;
  if (first === undefined) return `${to} (${target ? "no endpoint" : "unresolved"})`;
  if (second !== undefined) return `${to} (${endpoints.length} endpoints)`;
  const port = to.slice(to.lastIndexOf(":"));
  return first === to ? to : `${to} (${first.endsWith(port) ? first.slice(0, -port.length) : first})`;
}

function translationRows({ name, expose, reach }: SliceStatus): Cell[][] {
  return [
    ...expose.map((entry) => [name, `${entry.address}:${entry.port}/${entry.protocol}`, describeTarget(entry)]),
    ...reach.map(({ service, port, protocol, to }) => [name, `Service ${service}:${port}/${protocol}`, to]),
  ];
}

/** Returns each ceiling that is lower than the slice's, with the peers that have it. */
function peerCeilings({ name, qos }: SliceStatus, gateways: readonly GatewayStatus[]): [kbps: number, peers: string][] {
  const own = gateways.filter(
    ({ slice, ceilingKbps }) => slice === name && ceilingKbps && ceilingKbps !== qos.ceilingKbps,
  );
  return distinct(own.map(({ ceilingKbps = 0 }) => ceilingKbps)).map((kbps) => {
    const peers = own.filter(({ ceilingKbps }) => ceilingKbps === kbps).map(({ peer }) => peer);
    return [kbps, peers.length > maxPeersNamed ? counted(peers.length, "peer") : peers.join(", ")];
  });
}

function topologyRows(slice: SliceStatus, gateways: readonly GatewayStatus[]): Cell[][] {
  const { name, share, routes, transit, relay, exit, allowEntries, refusedPackets } = slice;
  const shown = routes.slice(0, maxRoutesShown).map(({ peer, subnet }) => ["routes", `${subnet} behind ${peer}`]);
  const rows = [
    ...share.map(({ subnet, as, interfaces }) => [
      "share",
      `${subnet} on ${interfaces.join(", ")}${as === subnet ? "" : ` as ${as}`}`,
    ]),
    ...shown,
    routes.length > shown.length && ["routes", `and ${routes.length - shown.length} more, which --json lists`],
    transit && ["transit", "on"],
    relay !== undefined && ["relay", relay],
    exit && ["exit", "on"],
    !slice.tellPeers && ["tellPeers", "off"],
    slice.allowSpeedtest && ["allowSpeedtest", "on"],
    ...peerCeilings(slice, gateways).map(([kbps, peers]) => ["peerCeilingKbps", `${rate(kbps)} to ${peers}`]),
    allowEntries !== undefined && ["allow", `${allowEntries} ${allowEntries === 1 ? "entry" : "entries"}`],
    refusedPackets !== undefined && ["refused", counted(refusedPackets, "packet")],
  ];
  return rows.flatMap((row) => (row ? [[name, ...row]] : []));
}

function namespaceRows(slice: SliceStatus): Cell[][] {
  const {
    name,
    namespaces,
    isolationEnabled,
    isolatedPackets,
    allowedNamespaces,
    serviceAddresses,
    aliases,
    spread,
    services,
  } = slice;
  const lists = Object.entries({ namespaces, allowedNamespaces, aliases, spread });
  const rows = [
    ...lists.map(
      ([key, list]) =>
        list.length > 0 && [key, list.length > maxPeersNamed ? `${list.length}, which --json lists` : list.join(", ")],
    ),
    isolationEnabled && [
      "isolationEnabled",
      `on${isolatedPackets ? `, and ${counted(isolatedPackets, "packet")} refused` : ""}`,
    ],
    serviceAddresses !== undefined && ["serviceAddresses", serviceAddresses],
    services.known > services.first.length && ["services", `${services.known}, which "slicegate services" lists`],
  ];
  return rows.flatMap((row) => (row ? [[name, ...row]] : []));
}

function podRows({ name: slice, appPods }: SliceStatus): Cell[][] {
  const rows = appPods
    .slice(0, maxPodsShown)
    .map(({ namespace, name, address, interface: device }) => [slice, `${namespace}/${name}`, address, device]);
  const more = appPods.length - rows.length;
  return more > 0 ? [...rows, [slice, `and ${more} more, which --json lists`]] : rows;
}

/** A fixed upload rate alone says no more than the queues do. */
function linesToShow({ lines }: Status): LineStatus[] {
  return lines.some(({ direction, floorKbps }) => direction === "download" || floorKbps !== undefined) ? lines : [];
}

function lineRow({ device, direction, statedKbps, rateKbps = 0, floorKbps = 0, state, reason }: LineStatus): Cell[] {
  const inUse: Cell = { text: rate(rateKbps) || state, tone: state === "stated" ? "good" : "doubtful" };
  return [device, direction, rate(statedKbps), inUse, rate(floorKbps), reason];
}

function queueName({ class: kind, slice, gateway }: QueueStatus): string {
  if (gateway) return `${kind} lane of ${gateway}`;
  return slice ? `${kind} ${slice}` : kind;
}

function currentRate(queue: QueueStatus, { status, agoMs }: PreviousStatus): string {
  const before = status.queues.find((one) => one.device === queue.device && queueName(one) === queueName(queue));
  // The counter of a recreated class starts again at 0.
  const kbps = (Math.max(0, queue.sentBytes - (before?.sentBytes ?? Infinity)) * 8) / agoMs;
  return rate(kbps < 1000 ? Math.round(kbps) : Math.round(kbps / 100) * 100);
}

function queueTable(queues: readonly QueueStatus[], style: TextStyle, previous: PreviousStatus | undefined): string {
  const rows = queues.map((queue): Cell[] => [
    queue.downloadOf ? `${queue.downloadOf} download` : queue.device,
    queueName(queue),
    rate(queue.rateKbps),
    rate(queue.ceilingKbps),
    byteSize(queue.sentBytes),
    queue.drops,
    byteSize(queue.backlogBytes),
    ...(previous ? [currentRate(queue, previous)] : []),
  ]);
  const heads = ["DEVICE", "QUEUE", "SURE OF", "CEILING", "SENT", "DROPS", "WAITING", ...(previous ? ["NOW"] : [])];
  return table(heads, rows, style);
}

export function statusTables(status: Status, style: TextStyle, previous?: PreviousStatus): string[] {
  const { interfaces, policies, gateways, slices, dns, queues } = status;
  const interfaceRows = interfaces.map((one): Cell[] => {
    const { name, role, network, addresses, nextHop, metric, rttMs } = one;
    return [name, role, network, stateCell(one), addresses.join(" "), nextHop, metric, milliseconds(rttMs)];
  });
  // The default policy alone says no more than the interfaces do.
  const shownPolicies = policies.length > 1 ? policies.filter(({ inUse }) => inUse) : [];
  return [
    table(["INTERFACE", "ROLE", "NETWORK", "STATE", "ADDRESSES", "NEXT HOP", "METRIC", "RTT"], interfaceRows, style),
    table(["METERED WAN", "RECEIVED", "SENT", "BUDGET", "USED", "MONTH ENDS"], usageRows(status.wans), style),
    table(["POLICY", "USES", "STANDING BY", "LAST RESORT"], shownPolicies.map(policyRow), style),
    table(
      ["GATEWAY", "ROLE", "TO", "STATE", "PATH", "WAN", "RTT", "LOSS", "MTU", "CIPHER", "ENGINE"],
      gateways.flatMap(gatewayRows),
      style,
    ),
    ipsecTable(status, style),
    table(
      ["SLICE", "INTERFACE", "SUBNET", "GUARANTEE", "CEILING", "PRIORITY", "DSCP", "APP PODS"],
      slices.map(sliceRow),
      style,
    ),
    trafficTable(status, style),
    table(["SLICE", "TRANSLATES", "TO"], slices.flatMap(translationRows), style),
    table(
      ["SLICE", "SETTING", "IN USE"],
      slices.flatMap((slice) => [...topologyRows(slice, gateways), ...namespaceRows(slice)]),
      style,
    ),
    serviceTable(
      slices.flatMap(({ services }) => services.first),
      style,
    ),
    table(
      ["DNS ON", "ADDRESS", "PORT"],
      dns.listeners.map((one) => [one.interface, one.address, one.port]),
      style,
    ),
    table(["SLICE", "APP POD", "ADDRESS", "INTERFACE"], slices.flatMap(podRows), style),
    table(["WAN", "DIRECTION", "STATED", "IN USE", "FLOOR", "WHY"], linesToShow(status).map(lineRow), style),
    queueTable(queues, style, previous),
  ];
}
