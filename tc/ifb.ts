// An IFB device queues other devices' packets in a tree of its own, and then hands them back. The kernel drops what is
// redirected to an IFB that is missing or down, so a redirect is made last, and removed first.
import { combine, compare, type Comparison, type Write } from "../native/converge/comparison.ts";
import type { Problem } from "../native/errors/problem.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { Device, Network } from "../native/net/network.ts";
import { deleteDevice, putIfb } from "../native/netlink/devices.ts";
import type { NetlinkSocket } from "../native/netlink/socket.ts";
import type { TcEntry } from "../native/netlink/traffic-control.ts";
import { compareEgressRedirects } from "./egress-redirects.ts";
import { compareIngressRedirects, type Arrivals } from "./ingress-redirects.ts";
import type { Tree } from "./tree.ts";

function compareDevices(
  socket: NetlinkSocket,
  network: Network,
  names: readonly DeviceName[],
  isFed: (ifb: DeviceName) => boolean,
): Comparison {
  return compare<Pick<Device, "name" | "up">>(
    {
      name: "device",
      key: ({ name }) => name,
      describe: ({ name, up }) => `${name} ifb ${up ? "up" : "down"}`,
      put: ({ name }) => putIfb(socket, name),
      // The removal of the table that feeds it has then failed, and the pass is tried again.
      remove: ({ name }) => (isFed(name) ? undefined : deleteDevice(socket, name)),
    },
    names.map((name) => ({ name, up: true })),
    [...(network.ifbs?.values() ?? [])],
  );
}

/** Keeps the IFB devices and their redirects as the trees with a `feed` ask. */
export class Ifbs {
  private planned: DeviceName[] = [];
  /** False once a comparison has found no IFB and no redirect, so that a site without any does not look again. */
  private mayHaveRedirects = true;
  private readonly arrivals: Arrivals = { redirected: new Set(), overridden: new Set() };

  /** `isFedByRules` tells whether an egress table leads to the IFB now. */
  constructor(
    private readonly socket: NetlinkSocket,
    private readonly isFedByRules: (ifb: DeviceName) => boolean,
  ) {}

  /** Returns `queues`, which is the comparison of the trees, with the writes that must come before and after it. */
  compareAround(
    queues: Comparison,
    network: Network,
    trees: readonly Tree[],
    qdiscs: ReadonlyMap<number, TcEntry[]>,
  ): Comparison & { problems: Problem[] } {
    const fed = trees.filter(({ feed }) => feed);
    this.planned = fed.map(({ device }) => device);
    const devices = compareDevices(this.socket, network, this.planned, this.isFedByRules);
    if (devices.entries.length === 0 && !this.mayHaveRedirects) return { ...queues, problems: [] };
    const egress = compareEgressRedirects(this.socket, network, fed, qdiscs);
    const ingress = compareIngressRedirects(this.socket, network, fed, qdiscs, this.arrivals);
    const redirects = combine(egress, ingress);
    this.mayHaveRedirects = devices.entries.length + redirects.entries.length > 0;

    let unwritten = redirects.puts.length + redirects.removals.length;
    const counted = (write: Write): Write =>
      Object.assign(async () => {
        await write();
        unwritten--;
      }, write);
    // After a failure, a redirect may still lead to an IFB that is no longer planned. The pass is tried again.
    const ifUnused = (write: Write): Write => Object.assign(() => (unwritten === 0 ? write() : undefined), write);
    return {
      entries: combine(devices, queues, redirects).entries,
      puts: [...devices.puts, ...queues.puts, ...redirects.puts.map(counted)],
      removals: [...redirects.removals.map(counted), ...queues.removals, ...devices.removals.map(ifUnused)],
      problems: [...egress.problems, ...ingress.problems],
    };
  }

  /** Whether what its WAN receives is redirected to this IFB, and by no other program before that. */
  getsArrivals(ifb: DeviceName): boolean {
    return this.arrivals.redirected.has(ifb) && !this.arrivals.overridden.has(ifb);
  }

  /** Whether a planned IFB is missing or down. */
  isAnyBroken(network: Network): boolean {
    return this.planned.some((name) => network.ifbs?.get(name)?.up !== true);
  }

  /** Returns the writes that remove the redirects to IFBs that are missing or down. Their packets then pass unshaped. */
  bypassBroken(network: Network, qdiscs: ReadonlyMap<number, TcEntry[]>): Write[] {
    const spared = [...(network.ifbs?.values() ?? [])].filter(({ up }) => up).map(({ name }) => name);
    return combine(
      compareEgressRedirects(this.socket, network, [], qdiscs, spared),
      compareIngressRedirects(this.socket, network, [], qdiscs, this.arrivals, spared),
    ).removals;
  }
}
