import type {
  GatewayStatus,
  InterfaceStatus,
  IpsecTunnelStatus,
  PathStatus,
  ServiceStatus,
  SliceStatus,
  Status,
} from "../status/types.ts";
import { element, show, withAttributes, type Content } from "./dom.ts";
import { bytes, dateTime, milliseconds, percent, rate, duration } from "./format.ts";
import { isInUse, probeLossPercent } from "./load.ts";
import { toneOf, worstFirst } from "./tone.ts";
import { WanNames } from "./wan-names.ts";

const maxRoutesShown = 4;
/** Laying out hundreds of wide rows each second would make the page slow. The search of the sites finds the others. */
const maxGatewaysShown = 30;

function table(title: string, headings: readonly string[], rows: readonly Content[][], note?: string): HTMLElement[] {
  const row = (tag: string, cells: readonly Content[]): HTMLElement =>
    element("tr", ...headings.map((_, index) => element(tag, cells[index])));
  const whole = element(
    "table",
    element("thead", row("th", headings)),
    element("tbody", ...rows.map((cells) => row("td", cells))),
  );
  const scroller = withAttributes(element("div.scroller", whole), { tabindex: "0" });
  return rows.length > 0
    ? [element("section.card", element("h2", title, note && element("small", note)), scroller)]
    : [];
}

function stateCell(state: Parameters<typeof toneOf>[0], active: boolean = false): HTMLElement {
  return element(`span.state.${toneOf(state)}`, element("span.dot"), active ? `${state}, active` : state);
}

function reasonCell(reason: string | undefined): Content {
  return reason && element("span.reason", reason);
}

function pathCells(path: PathStatus, names: WanNames): Content[] {
  const { id, standing, active, wan, engine, protocol, port, rttMs, trafficRttMs, lossPercent, overBudget } = path;
  const drained = path.drained ? "its WAN here or at the peer is drained" : undefined;
  const reason = path.reason ?? (overBudget ? "its WAN here or at the peer is over its budget" : drained);
  const state = stateCell(standing === "good" ? "up" : standing, active);
  return [
    `${id} · ${protocol} ${port} · ${engine}`,
    state,
    wan && names.of(wan),
    milliseconds(rttMs),
    milliseconds(trafficRttMs),
    percent(lossPercent),
    reasonCell(reason),
  ];
}

function gatewayRows(gateway: GatewayStatus, nowMs: number, names: WanNames): Content[][] {
  const { name, role, state, failovers, ceilingKbps, dropPercent, certificateExpires, paths, reason } = gateway;
  const leftMs = certificateExpires === undefined ? undefined : Date.parse(certificateExpires) - nowMs;
  const certificate = leftMs !== undefined && (leftMs > 0 ? `${duration(leftMs)} left` : "expired");
  const own = [
    element("strong", name),
    role,
    stateCell(state),
    failovers,
    ceilingKbps ? rate(ceilingKbps) : "",
    percent(dropPercent),
    certificate,
  ];
  if (paths.length === 0) return [[...own, "", "", "", "", "", "", reasonCell(reason)]];
  return paths.map((path, index) => [...(index === 0 ? own : own.map(() => "")), ...pathCells(path, names)]);
}

function ipsecRows(tunnel: IpsecTunnelStatus, names: WanNames): Content[][] {
  const {
    name,
    remote,
    state,
    reason,
    peerCount,
    peers: [peer],
    connections,
  } = tunnel;
  const own = [
    element("strong", name),
    stateCell(state),
    peerCount > 1 ? `${peerCount} peers` : (peer?.address ?? remote ?? (connections.length > 0 ? "anyone" : "")),
    peer?.wan && names.of(peer.wan),
    bytes(tunnel.receivedBytes),
    bytes(tunnel.sentBytes),
  ];
  if (connections.length === 0) return [[...own, "", "", "", reasonCell(reason)]];
  const reasonRow = Math.max(
    0,
    connections.findIndex(({ up }) => !up),
  );
  return connections.map((connection, index) => [
    ...(index === 0 ? own : own.map(() => "")),
    `${connection.name}: ${connection.up ? "up" : "down"}`,
    connection.localSubnets.join(", "),
    connection.remoteSubnets.join(", "),
    index === reasonRow && reasonCell(reason),
  ]);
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

function interfaceRow(
  { name, role, state, addresses, reason }: InterfaceStatus,
  status: Status,
  names: WanNames,
): Content[] {
  const counters = status.devices.find((device) => device.name === name);
  const wans = status.wans.filter(({ device }) => device === name);
  const [wan] = wans;
  return [
    element("strong", names.of(name), names.of(name) !== name && element("small", ` device ${name}`)),
    role,
    stateCell(
      state,
      wans.some((one) => isInUse(one, status)),
    ),
    addresses.join(", "),
    wans.flatMap(({ targets }) => targets).join(", "),
    percent(wan && probeLossPercent(wan)),
    percent(wan?.dropPercent),
    bytes(counters?.receivedBytes),
    bytes(counters?.sentBytes),
    reasonCell(reason),
  ];
}

function roleRows({ ha }: Status): Content[][] {
  if (!ha) return [];
  const { role, since, takeovers, addresses, copiedConnections, partner } = ha;
  const heard = partner && [...partner.addresses, ...partner.interfaces].join(", ");
  return [
    [
      element("strong", "this one"),
      role,
      dateTime(new Date(since)),
      takeovers,
      addresses.join(", "),
      role === "standby" && copiedConnections,
    ],
    [element("strong", "the other"), partner?.role ?? "not heard", "", "", "", "", partner?.version, heard],
  ];
}

/** `sites` are the names that the search has found, if something is sought. */
export function showTables(parent: HTMLElement, status: Status, sites: ReadonlySet<string> | undefined): void {
  const { time, interfaces, wans, policies, slices, dns, queues } = status;
  const names = new WanNames(wans);
  const found = status.gateways.filter(({ name, peer = name }) => sites?.has(peer) ?? true);
  const gateways = worstFirst(found, ({ state }) => state).slice(0, maxGatewaysShown);
  const note =
    gateways.length < status.gateways.length
      ? `${gateways.length} of ${status.gateways.length}, by the search of the sites`
      : undefined;
  show(parent, [
    ...table(
      "This site's two gateways",
      ["Which", "Role", "Since", "Takeovers", "Shared addresses", "Copied connections", "Version", "Heard by"],
      roleRows(status),
    ),
    ...table(
      "Gateways",
      [
        "Gateway",
        "Role",
        "State",
        "Failovers",
        "Ceiling",
        "Dropped",
        "Certificate",
        "Path",
        "Path state",
        "WAN",
        "Probes",
        "Traffic",
        "Loss",
        "Reason",
      ],
      gateways.flatMap((gateway) => gatewayRows(gateway, Date.parse(time), names)),
      note,
    ),
    ...table(
      "IPsec",
      ["Tunnel", "State", "Peer", "WAN", "Received", "Sent", "Connection", "Local", "Remote", "Reason"],
      worstFirst(status.ipsec?.tunnels ?? [], ({ state }) => state).flatMap((tunnel) => ipsecRows(tunnel, names)),
      status.ipsec?.limits && `in user space: ${status.ipsec.limits}`,
    ),
    ...table(
      "Interfaces",
      ["Name", "Role", "State", "Addresses", "Probe targets", "Loss", "Dropped", "Received", "Sent", "Reason"],
      interfaces.map((one) => interfaceRow(one, status, names)),
    ),
    ...table(
      "Lines",
      ["WAN", "Direction", "Stated", "In use", "Floor", "Added delay", "Why"],
      status.lines.map(({ device, direction, statedKbps, rateKbps, floorKbps, addedDelayMs, reason }) => [
        element("strong", names.of(device)),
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
      [
        "Slice",
        "Subnet",
        "Interface",
        "Guarantee",
        "Ceiling",
        "Priority",
        "DSCP",
        "Dropped now",
        "Dropped in all",
        "App pods",
        "Tells its peers",
      ],
      slices.map(({ name, subnet, interface: device, qos, dropPercent, appPods, tellPeers }) => [
        element("strong", name),
        subnet,
        device,
        qos.guaranteedKbps > 0 ? rate(qos.guaranteedKbps) : "none",
        qos.ceilingKbps > 0 ? rate(qos.ceilingKbps) : "none",
        qos.priority,
        qos.dscpClass,
        percent(dropPercent),
        queues.reduce((sum, { slice, drops }) => (slice === name ? sum + drops : sum), 0),
        appPods.length,
        tellPeers ? "yes" : "no",
      ]),
    ),
    ...table(
      "Classes",
      ["Gateway", "Class", "Multipath", "Fast lane", "On metered", "Paths", "Reason"],
      gateways.flatMap((gateway) => trafficRows(gateway, slices)),
      note,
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
