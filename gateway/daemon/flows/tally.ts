import { hostOf } from "../../../native/net/address.ts";
import { prefixesOf, type Network } from "../../../native/net/network.ts";
import type { Site } from "../../site/site.ts";
import type { LinkFlows } from "../../status/types.ts";
import type { FlowKey, FlowSet } from "./table.ts";

const mostListed = 20;
const protocolNames: Partial<Record<number, string>> = {
  1: "icmp",
  6: "tcp",
  17: "udp",
  47: "gre",
  50: "esp",
  58: "icmpv6",
  112: "vrrp",
  132: "sctp",
};

interface Row {
  key: FlowKey;
  sent: number;
  received: number;
}

type Link = Pick<LinkFlows, "kind" | "name"> & { rows: Record<FlowSet["kind"], Map<string, Row>>; isPartial: boolean };

function ratesOf(row: Row | undefined): Pick<LinkFlows, "sentKbps" | "receivedKbps"> {
  const tenths = (kbps: number = 0): number => Math.round(kbps * 10) / 10;
  return { sentKbps: tenths(row?.sent), receivedKbps: tenths(row?.received) };
}

function busiest(rows: Map<string, Row>): Row[] {
  return [...rows.values()]
    .sort((one, other) => other.sent + other.received - one.sent - one.received)
    .slice(0, mostListed);
}

/** Adds up a sample's rates by WAN and by slice. A slice has the sum of all its tunnels. */
export class FlowTally {
  readonly wanIndexes: number[] = [];
  private readonly links = new Map<string, Link>();
  private readonly byDevice = new Map<number, Link>();
  private readonly ownAddresses: Set<string>;
  /** The slice of each tunnel's protocol and port. */
  private readonly tunnels = new Map<string, string>();

  constructor({ roles, paths }: Site, { devices }: Network) {
    this.ownAddresses = new Set([...devices.values()].flatMap((live) => prefixesOf(live).map(hostOf)));
    for (const name of [...roles.wans, ...roles.implicitUplinks]) {
      const index = devices.get(name)?.index;
      this.attach("wan", name, index);
      if (index !== undefined) this.wanIndexes.push(index);
    }
    for (const { slice, device, pairing, port } of paths) {
      this.attach("slice", slice.name, devices.get(device)?.index);
      this.tunnels.set(`${pairing.protocol} ${port}`, slice.name);
    }
  }

  add({ kind, direction }: FlowSet, key: FlowKey, kbps: number): void {
    const rows = this.byDevice.get(key.deviceIndex)?.rows[kind];
    const id = [key.host, key.remote, key.protocol, key.port].join();
    const row = rows?.get(id) ?? { key, sent: 0, received: 0 };
    row[direction] += kbps;
    rows?.set(id, row);
  }

  /** A set was full. All links share the sets, so any of them may lack entries. */
  markPartial(): void {
    for (const link of this.links.values()) link.isPartial = true;
  }

  result(): LinkFlows[] {
    return [...this.links.values()].map(({ kind, name, rows, isPartial }) => {
      const serviceOf = ({
        protocol: number = 0,
        port,
        host,
      }: FlowKey): Omit<LinkFlows["ports"][number], `${string}Kbps`> => {
        const protocol = protocolNames[number] ?? String(number);
        const mayBeTunnel = kind === "wan" && (host === undefined || this.ownAddresses.has(host));
        const tunnelOf = mayBeTunnel ? this.tunnels.get(`${protocol} ${port ?? 0}`) : undefined;
        return { protocol, port: port || undefined, tunnelOf };
      };
      return {
        kind,
        name,
        ...ratesOf(busiest(rows.totals)[0]),
        hosts: busiest(rows.hosts).map((row) => {
          const { host = "" } = row.key;
          return { host, isGateway: this.ownAddresses.has(host), ...ratesOf(row) };
        }),
        ports: busiest(rows.ports).map((row) => ({ ...serviceOf(row.key), ...ratesOf(row) })),
        flows: busiest(rows.flows).map((row) => {
          const { host = "", remote = "" } = row.key;
          return { host, remote, ...serviceOf(row.key), ...ratesOf(row) };
        }),
        isPartial,
      };
    });
  }

  private attach(kind: Link["kind"], name: string, deviceIndex: number | undefined): void {
    const link = this.links.get(`${kind} ${name}`) ?? {
      kind,
      name,
      rows: { totals: new Map(), hosts: new Map(), ports: new Map(), flows: new Map() },
      isPartial: false,
    };
    this.links.set(`${kind} ${name}`, link);
    if (deviceIndex !== undefined) this.byDevice.set(deviceIndex, link);
  }
}
