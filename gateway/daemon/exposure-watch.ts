import { randomInt } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { errnoOf, unlessRefused } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { readRuleCounts } from "../../native/nftables/counters.ts";
import { probePorts, type SynResult } from "../../native/sockets/syn-probe.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { Loop } from "../../native/timers/loop.ts";
import { describeEndpoint, type Endpoint } from "../slices/endpoints.ts";
import { bouncesChainName, udpExposures } from "../slices/plan-translation.ts";
import { podPorts, type ResolvedExpose, type Translation } from "../slices/translation.ts";

const pauseMs = { well: 10_000, failing: 2000 } as const;
/** A target is reported after this many failed rounds, as a pod that is starting or ending may miss one. */
const minFailures = 2;
/** A UDP target counts as failing for this long after its last ICMP error. Nothing else shows that it works again. */
const bounceMemoryMs = 30_000;
/** Their answers must fit the socket's buffer. */
const probesAtOnce = 128;
const maxNamed = 3;

/** Finds the targets of `expose` that do not answer: TCP by probes, and UDP by the ICMP errors that peers get. */
export class ExposureWatch {
  private translations: readonly Translation[] = [];
  private nftTable = "";
  /** By `describeEndpoint`. */
  private failing = new Map<string, { result: SynResult; rounds: number }>();
  /** By `exposureKey`. */
  private bounces = new Map<string, { packets: number; lastMs: number }>();
  private readonly rounds = new Loop(() => this.round());
  private readonly alarm = new Alarm(() => this.rounds.request());
  private isStopped = false;
  private isPaused = false;

  constructor(private readonly onChange: () => void) {}

  get problems(): Problem[] {
    return this.translations.flatMap((translation) =>
      watchedEntries(translation).flatMap((entry) => {
        const { name, subject } = translation.slice;
        const { address, port, protocol, to } = entry;
        const fault = protocol === "tcp" ? this.tcpFault(entry) : this.udpFault(exposureKey(translation, entry));
        const message = `Slice ${name} exposes ${to.host}:${to.port} as ${address ?? entry.name ?? ""}:${port}/${protocol}, and ${fault ?? ""}`;
        return fault ? problem("target-unanswering", subject, message) : [];
      }),
    );
  }

  /** Sets the translations to watch. Call it once they are in the kernel. */
  follow(translations: readonly Translation[], nftTable: string): void {
    const exposedIn = (list: readonly Translation[]): ResolvedExpose[] => list.flatMap(watchedEntries);
    if (!isDeepStrictEqual(exposedIn(translations), exposedIn(this.translations)))
      this.alarm.ringBy(performance.now() + pauseMs.failing);
    this.translations = translations;
    this.nftTable = nftTable;
  }

  /** A standby probes nothing, as it may have no address on a target's network. */
  setPaused(isPaused: boolean): void {
    this.isPaused = isPaused;
    this.failing = new Map();
    if (!isPaused) this.alarm.ringBy(performance.now() + pauseMs.failing);
  }

  /** A round that is under way is not waited for. */
  stop(): void {
    this.isStopped = true;
    this.alarm.stop();
  }

  private tcpFault({ endpoints }: ResolvedExpose): string | undefined {
    const failed = endpoints.map(describeEndpoint).flatMap((name) => {
      const { result, rounds = 0 } = this.failing.get(name) ?? {};
      if (rounds < minFailures) return [];
      return `${name} ${result === "refused" ? "refuses connections" : "does not answer"}`;
    });
    if (failed.length === 0) return undefined;
    const more = failed.length > maxNamed ? `, and ${failed.length - maxNamed} more fail` : "";
    return `${failed.slice(0, maxNamed).join(", ")}${more}. Check the port, the app, and that NetworkPolicies admit this pod.`;
  }

  private udpFault(key: string): string | undefined {
    return Number.isFinite(this.bounces.get(key)?.lastMs)
      ? "peers' datagrams come back as unreachable. Check the port and the app."
      : undefined;
  }

  private async round(): Promise<void> {
    if (this.isPaused) return;
    const before = this.problems;
    try {
      this.countBounces();
      await this.probe();
    } catch (error) {
      // A system error, such as a lack of descriptors, only skips this round.
      if (errnoOf(error) === 0) throw error;
    }
    if (this.isStopped) return;
    if (!isDeepStrictEqual(before, this.problems)) this.onChange();
    if (this.translations.flatMap(watchedEntries).length > 0)
      this.alarm.ringBy(performance.now() + (this.failing.size > 0 ? pauseMs.failing : pauseMs.well));
  }

  private async probe(): Promise<void> {
    const tcp = this.translations.flatMap(watchedEntries).filter(({ protocol }) => protocol === "tcp");
    const waiting: Endpoint[] = distinct(
      tcp.flatMap(({ endpoints }) => endpoints),
      describeEndpoint,
    );
    const failing: typeof this.failing = new Map();
    while (waiting.length > 0 && !this.isStopped) {
      const batch = waiting.splice(0, probesAtOnce);
      // The source port lies above those of `reach`, of masquerading and of this host's own connections.
      const results = await probePorts(batch, randomInt(podPorts.first + podPorts.count + 1, 65_536));
      for (const [index, name] of batch.map(describeEndpoint).entries()) {
        const result = results[index];
        if (result === "refused" || result === "silent")
          failing.set(name, { result, rounds: (this.failing.get(name)?.rounds ?? 0) + 1 });
      }
    }
    this.failing = failing;
  }

  private countBounces(): void {
    const counted = this.translations.filter((translation) => udpExposures(translation).length > 0);
    const bounces: typeof this.bounces = new Map();
    const socket = counted.length > 0 ? new NetlinkSocket(protocols.netfilter) : undefined;
    const nowMs = performance.now();
    for (const translation of counted) {
      const chain = bouncesChainName(translation);
      const counts = socket && unlessRefused(() => readRuleCounts(socket, this.nftTable, chain));
      for (const [index, entry] of udpExposures(translation).entries()) {
        const key = exposureKey(translation, entry);
        const packets = counts?.[index]?.packets ?? 0;
        // The first count may come from an earlier run, and a rewritten chain starts again at zero. Neither is a new
        // error.
        const previous = this.bounces.get(key) ?? { packets, lastMs: -Infinity };
        const lastMs = packets > 0 && packets !== previous.packets ? nowMs : previous.lastMs;
        bounces.set(key, { packets, lastMs: nowMs - lastMs < bounceMemoryMs ? lastMs : -Infinity });
      }
    }
    socket?.close();
    this.bounces = bounces;
  }
}

/** An entry with no address has no counter of ICMP errors, so only its TCP targets are watched. */
function watchedEntries({ exposed, named }: Translation): ResolvedExpose[] {
  return [...exposed, ...named.filter(({ address, protocol }) => !address && protocol === "tcp")];
}

function exposureKey({ slice }: Translation, { address, port, to }: ResolvedExpose): string {
  return `${slice.name} ${address ?? ""}:${port} ${to.host}:${to.port}`;
}
