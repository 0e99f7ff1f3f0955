import type { NumberedWan } from "../../cnf/model.ts";
import { Departures, type Departure, type Situation } from "../../cnf/routing/departures.ts";
import { runWrites, type Write } from "../../native/converge/comparison.ts";
import { contains, hostOf, prefixFrom, type Prefix } from "../../native/net/address.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { forgetChosenConnections, forgetConnections, type Connection } from "../../native/netlink/conntrack.ts";
import { flushSets } from "../../native/nftables/program.ts";
import { Loop } from "../../native/timers/loop.ts";

/** ICMP, UDP and ICMPv6. */
const datagramProtocols = [1, 17, 58];
/** How often to check whether a flush is due, while connections remain on a WAN that traffic has left. */
const reviewIntervalMs = 200;

/** The destinations that a connection from this WAN can have: its own addresses, and the host's other networks. */
function insidePrefixes({ device, family }: NumberedWan, network: Network): Prefix[] {
  return [...network.devices.values()].flatMap((live) =>
    prefixesOf(live, family).map((prefix) => (live.name === device ? prefixFrom(hostOf(prefix)) : prefix)),
  );
}

function isOutbound(connection: Connection, inside: readonly Prefix[]): boolean {
  if (connection.hasSourceNat !== connection.hasDestinationNat) return connection.hasSourceNat;
  const destination = connection.destination();
  return !inside.some((prefix) => contains(prefix, destination));
}

/**
 * Flushes conntrack entries and sticky sources from a WAN after the policies have moved off it. `Departures` decides
 * when each flush is due.
 */
export class Flusher {
  /** The failures of the latest try. Those flushes are tried again after the next steering. */
  failures: string[] = [];
  private readonly departures = new Departures();
  /** What the policies in the kernel were made from. Undefined while they are being written, or if that failed. */
  private settled: { situation: Situation; network: Network } | undefined;
  private prepared: Flusher["settled"];
  private early: Write[] = [];
  /**
   * Runs the flushes that must list the conntrack table. That can be slow, and the next failover must not wait for it.
   */
  private readonly listings = new Loop(() => this.flushByListing());
  private timer: NodeJS.Timeout | undefined;

  /** `requestSteering` is called when a flush is due or `failures` has changed. */
  constructor(private readonly requestSteering: () => void) {}

  /** Call this before the policies are written, and then `flush` or `abandon`. */
  prepare(situation: Situation, network: Network): void {
    this.settled = undefined;
    this.prepared = { situation, network };
    this.departures.follow(situation);
    this.early = this.departures
      .due(situation)
      .flatMap(({ place, extent }) => (extent === "all" && "mark" in place ? () => forgetConnections(place.mark) : []));
  }

  /**
   * Call this on an nftables commit event. It flushes at once, because nft takes about 10 ms more to exit and traffic
   * need not wait for that. The commit may be another program's, so `flush` repeats the work when nft has ended.
   */
  onCommit(): void {
    void runWrites(this.early.splice(0));
  }

  abandon(): void {
    this.early = [];
  }

  /** Call this once the policies are written. It runs the flushes that are due, and schedules the others. */
  async flush(): Promise<void> {
    this.early = [];
    this.settled = this.prepared;
    if (!this.settled) return;
    const { situation } = this.settled;
    const due = this.departures.due(situation);
    const whole = due.filter(({ extent }) => extent === "all");
    const marks = whole.flatMap(({ place }) => ("mark" in place ? place.mark : []));
    const sets = whole.flatMap(({ place }) => ("set" in place ? place.set : []));
    if (whole.length < due.length) this.listings.request();
    const failures = await runWrites([
      ...marks.map((mark) => () => forgetConnections(mark)),
      () => flushSets(situation.claim.nftTable, sets),
    ]);
    if (failures.length === 0) for (const departure of whole) this.departures.done(departure);
    if (whole.length > 0 || due.length === 0) this.failures = failures;
    this.schedule();
  }

  async stop(): Promise<void> {
    this.settled = undefined;
    clearTimeout(this.timer);
    await this.listings.stop();
  }

  private schedule(): void {
    clearTimeout(this.timer);
    if (this.settled && this.departures.isWaiting && this.failures.length === 0)
      this.timer = setTimeout(() => this.review(), reviewIntervalMs);
  }

  private review(): void {
    const due = this.settled ? this.departures.due(this.settled.situation) : [];
    if (due.some(({ extent }) => extent === "all")) this.requestSteering();
    else if (due.length > 0) this.listings.request();
    this.schedule();
  }

  private async flushByListing(): Promise<void> {
    const { settled } = this;
    const due = settled ? this.departures.due(settled.situation).filter(({ extent }) => extent !== "all") : [];
    if (!settled || due.length === 0) return;
    const failures = await runWrites(due.map((departure) => () => this.forget(departure, settled.network)));
    const hasChanged = failures.join() !== this.failures.join();
    this.failures = failures;
    if (hasChanged) this.requestSteering();
  }

  private async forget(departure: Departure, network: Network): Promise<void> {
    const { place, extent } = departure;
    const inside = insidePrefixes(place.wan, network);
    // If traffic returns to the WAN meanwhile, its connections stay.
    const isChosen = (connection: Connection): boolean =>
      (extent === "outbound" || datagramProtocols.includes(connection.protocol)) &&
      this.departures.isLeft(place) &&
      isOutbound(connection, inside);
    if ("mark" in place) await forgetChosenConnections(place.mark, isChosen);
    this.departures.done(departure);
  }
}
