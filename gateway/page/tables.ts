import type { GatewayStatus, PathStatus, ServiceStatus, SliceStatus, Status } from "../status/types.ts";
import { element, show, withAttributes, type Content } from "./dom.ts";
import { bytes, milliseconds, percent, rate, duration } from "./format.ts";
import { toneOf, worstFirst } from "./tone.ts";

const maxRoutesShown = 4;

function table(title: string, headings: readonly string[], rows: readonly Content[][]): HTMLElement[] {
  const row = (tag: string, cells: readonly Content[]): HTMLElement =>
    element("tr", ...headings.map((_, index) => element(tag, cells[index])));
  const whole = element(
    "table",
    element("thead", row("th", headings)),
    element("tbody", ...rows.map((cells) => row("td", cells))),
  );
  const scroller = withAttributes(element("div.scroller", whole), { tabindex: "0" });
  return rows.length > 0 ? [element("section.card", element("h2", title), scroller)] : [];
}

function stateCell(state: Parameters<typeof toneOf>[0], active: boolean = false): HTMLElement {
  return element(`span.state.${toneOf(state)}`, element("span.dot"), active ? `${state}, active` : state);
}

function reasonCell(reason: string | undefined): Content {
  return reason && element("span.reason", reason);
}

function pathCells(path: PathStatus): Content[] {
  const { id, standing, active, wan, protocol, port, rttMs, lossPercent, overBudget } = path;
  const reason = path.reason ?? (overBudget ? "its WAN here or at the peer is over its budget" : undefined);
  const state = stateCell(standing === "good" ? "up" : standing, active);
  return [`${id} · ${protocol} ${port}`, state, wan, milliseconds(rttMs), percent(lossPercent), reasonCell(reason)];
}

function gatewayRows(gateway: GatewayStatus, nowMs: number): Content[][] {
  const { name, role, state, failovers, ceilingKbps, certificateExpires, paths, reason } = gateway;
  const leftMs = certificateExpires === undefined ? undefined : Date.parse(certificateExpires) - nowMs;
  const certificate = leftMs !== undefined && (leftMs > 0 ? `${duration(leftMs)} left` : "expired");
  const own = [
    element("strong", name),
    role,
    stateCell(state),
    failovers,
    ceilingKbps ? rate(ceilingKbps) : "",
    certificate,
  ];
  if (paths.length === 0) return [[...own, "", "", "", "", "", reasonCell(reason)]];
  return paths.map((path, index) => [...(index === 0 ? own : own.map(() => "")), ...pathCells(path)]);
}

/** Returns no row for a slice that uses none of these settings. */
function topologyRows(slice: SliceStatus): Content[][] {
  const { name, share, routes, transit, relay, exit, allowEntries, refusedPackets } = slice;
  const cells = [
    share.map(({ subnet, as }) => (as === subnet ? subnet : `${subnet} as ${as}`)).join(", "),
    routes.length > maxRoutesShown
      ? `${routes.length} subnets`
      : routes.map(({ peer, subnet }) => `${subnet} behind ${peer}`).join(", "),
    relay ?? "",
    [...(transit ? ["transit"] : []), ...(exit ? ["exit"] : [])].join(", "),
  ];
  if (allowEntries === undefined && cells.every((cell) => cell === "")) return [];
  return [[element("strong", name), ...cells, allowEntries ?? "anything", refusedPackets]];
}

const noSecondPathReasons = {
  down: "no other path is up",
  metered: "the other paths are metered",
  overBudget: "the other paths are over their budgets",
} as const;

function trafficRows({ name, slice, traffic = [] }: GatewayStatus, slices: readonly SliceStatus[]): Content[][] {
  const classes = slices.find((one) => one.name === slice)?.classes;
  return traffic.map((use, index) => {
    const { class: className, multipath, wanted, reason, paths, refused, secondPath, noSecondPath } = use;
    const ways = paths.map(({ id, percent: share }) => `${id} (${share} %)`);
    if (secondPath !== undefined) ways.push(`${multipath === "duplicate" ? "copies" : "repairs"} on ${secondPath}`);
    if (noSecondPath) ways.push("no second path");
    const { fastLane, onMetered } = classes?.find((one) => one.name === className) ?? {};
    return [
      index === 0 ? element("strong", name) : "",
      className ?? "other traffic",
      wanted ? `${multipath}, not ${wanted}` : multipath,
      fastLane ? "yes" : "",
      onMetered,
      refused ? "refused" : ways.join(", "),
      reasonCell(noSecondPath ? noSecondPathReasons[noSecondPath] : reason),
    ];
  });
}

function namespaceRows(slice: SliceStatus): Content[][] {
  const {
    name,
    namespaces,
    isolationEnabled,
    allowedNamespaces,
    isolatedPackets,
    serviceAddresses,
    aliases,
    services,
  } = slice;
  if (namespaces.length + services.known === 0 && !isolationEnabled) return [];
  const callers = isolationEnabled ? ["its namespaces", ...allowedNamespaces].join(", ") : "any pod";
  const counts = [services.known, services.exported, services.unavailable];
  return [
    [
      element("strong", name),
      namespaces.join(", "),
      callers,
      isolatedPackets,
      ...counts,
      serviceAddresses,
      aliases.join(", "),
    ],
  ];
}

function serviceRows({ slice, name, ports, service, spread, sites }: ServiceStatus): Content[][] {
  const own = [element("strong", name), slice, ports.join(", "), service, spread ? "spread" : "nearest"];
  return sites.map(({ name: site, state, active, rttMs, addresses }, index) => [
    ...(index === 0 ? own : own.map(() => "")),
    site,
    stateCell(state === "unknown" ? "pending" : state, active),
    milliseconds(rttMs),
    addresses.length === 1 ? addresses[0] : `${addresses.length} endpoints`,
  ]);
}

export function showTables(parent: HTMLElement, status: Status): void {
  const { time, gateways, interfaces, devices, wans, policies, slices, dns, queues } = status;
  show(parent, [
    ...table(
      "Gateways",
      [
        "Gateway",
        "Role",
        "State",
        "Failovers",
        "Ceiling",
        "Certificate",
        "Path",
        "Path state",
        "WAN",
        "Round trip",
        "Loss",
        "Reason",
      ],
      worstFirst(gateways, ({ state }) => state).flatMap((gateway) => gatewayRows(gateway, Date.parse(time))),
    ),
    ...table(
      "Interfaces",
      ["Device", "Role", "State", "Addresses", "Probes", "Received", "Sent", "Reason"],
      interfaces.map(({ name, role, state, active, addresses, reason }) => {
        const counters = devices.find((device) => device.name === name);
        return [
          element("strong", name),
          role,
          stateCell(state, active),
          addresses.join(", "),
          wans.flatMap(({ device, targets }) => (device === name ? targets : [])).join(", "),
          bytes(counters?.receivedBytes),
          bytes(counters?.sentBytes),
          reasonCell(reason),
        ];
      }),
    ),
    ...table(
      "Lines",
      ["WAN", "Direction", "Stated", "In use", "Floor", "Added delay", "Why"],
      status.lines.map(({ device, direction, statedKbps, rateKbps, floorKbps, addedDelayMs, reason }) => [
        element("strong", device),
        direction,
        rate(statedKbps),
        rateKbps === undefined ? "not shaped" : rate(rateKbps),
        floorKbps === undefined ? "fixed" : rate(floorKbps),
        milliseconds(addedDelayMs),
        reasonCell(reason),
      ]),
    ),
    ...table(
      "Policies",
      ["Policy", "New connections", "Last resort"],
      // The default policy alone says no more than the diagram does.
      policies
        .filter(({ inUse }) => inUse && policies.length > 1)
        .map(({ name, members, lastResort }) => [
          element("strong", name),
          members.map((member) => `${member.wan} ${Math.round(member.percent)} %`).join(", "),
          lastResort,
        ]),
    ),
    ...table(
      "Slices",
      ["Slice", "Subnet", "Interface", "Guarantee", "Ceiling", "Priority", "DSCP", "Dropped", "App pods"],
      slices.map(({ name, subnet, interface: device, qos, appPods }) => [
        element("strong", name),
        subnet,
        device,
        qos.guaranteedKbps > 0 ? rate(qos.guaranteedKbps) : "none",
        qos.ceilingKbps > 0 ? rate(qos.ceilingKbps) : "none",
        qos.priority,
        qos.dscpClass,
        queues.reduce((sum, { slice, drops }) => (slice === name ? sum + drops : sum), 0),
        appPods.length,
      ]),
    ),
    ...table(
      "Classes",
      ["Gateway", "Class", "Multipath", "Fast lane", "On metered", "Paths", "Reason"],
      gateways.flatMap((gateway) => trafficRows(gateway, slices)),
    ),
    ...table(
      "Sites and access",
      ["Slice", "Shared LANs", "Routes", "Relay", "Offers", "Allow entries", "Refused packets"],
      slices.flatMap(topologyRows),
    ),
    ...table(
      "Namespaces",
      [
        "Slice",
        "Namespaces",
        "May call",
        "Refused packets",
        "Services",
        "Exported",
        "Unavailable",
        "Addresses",
        "Aliases under",
      ],
      slices.flatMap(namespaceRows),
    ),
    ...table(
      "Services",
      ["Name", "Slice", "Ports", "Service", "Goes to", "Site", "State", "Round trip", "Address"],
      slices.flatMap(({ services }) => services.first.flatMap(serviceRows)),
    ),
    ...table(
      "DNS",
      ["Interface", "Address", "Port"],
      dns.listeners.map((one) => [element("strong", one.interface), one.address, one.port]),
    ),
  ]);
}
