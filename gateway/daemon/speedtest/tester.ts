import { bytesPerMegabyte } from "../../../cnf/metering/budget.ts";
import { distinct } from "../../../native/collections/diff.ts";
import { Failure } from "../../../native/errors/failure.ts";
import { didYouMean } from "../../../native/parsing/near-miss.ts";
import { directions } from "../../../tc/tree.ts";
import type { ControlCall, ControlServer } from "../../control/server.ts";
import { speedtestCommand, speedtestTermsCommand, type PathResult, type UnusedWan } from "../../control/speedtest.ts";
import { speedtestLimits, type Refusal, type Run, type Terms } from "../../peers/speedtest.ts";
import { beginSpeedtest, endSpeedtest, Unimplemented } from "../../sidecar/calls.ts";
import type { Path } from "../../slices/model.ts";
import { ownTerms, wanOf, type SpeedtestParts } from "./own-end.ts";
import type { SpeedtestResponder } from "./responder.ts";
import { measure } from "./run.ts";
import { runResult, suggestionsFrom } from "./verdict.ts";

/** A Failure of the whole test, and not only of one path. */
class PeerRefusal extends Failure {}

interface Target {
  peer: string;
  slice: string;
  paths: readonly Path[];
}

type Wishes = Pick<Run, "seconds" | "bytes" | "mayUseMetered">;

const meteredRefusal = "it is metered, and --metered was not given";

function refusalOf(refusal: string, { peer, slice }: Target): Failure {
  const known: Partial<Record<string, Failure>> = {
    consent: new PeerRefusal(
      `${peer} allows no speed test. In its settings, set slices.${slice}.allowSpeedtest: true.`,
    ),
    busy: new PeerRefusal(`${peer} is in another speed test. Try again in a minute.`),
    quota: new Failure(`${peer} allows ${speedtestLimits.runsPerHour} runs an hour`),
    budget: new Failure(`its WAN at ${peer} is near its budget, or over it`),
    metered: new Failure(meteredRefusal),
  } satisfies Record<Refusal, Failure>;
  return known[refusal] ?? new Failure(`${peer} refuses, for a reason that this release does not know`);
}

/** The command `speedtest`: runs each direction of each path to a peer in turn. */
export class SpeedTester {
  constructor(
    private readonly parts: SpeedtestParts,
    private readonly responder: SpeedtestResponder,
  ) {}

  serve(control: ControlServer): void {
    const { parts, responder } = this;
    const alone = async <Answer>(work: () => Promise<Answer>): Promise<Answer> => {
      if (responder.isTesting || responder.isAnswering)
        throw new Failure("This site is in another speed test. Try again in a minute.");
      responder.isTesting = true;
      return work().finally(() => (responder.isTesting = false));
    };
    control.handle(speedtestTermsCommand, ({ peer, slice }, { signal }) =>
      alone(async () => ({ metered: await this.meteredPaths(this.targetOf(peer, slice), signal) })),
    );
    control.handle(speedtestCommand, ({ peer, slice, seconds, megabytes, mayUseMetered }, call) =>
      alone(async () => {
        const target = this.targetOf(peer, slice);
        const wishes = { seconds, bytes: megabytes * bytesPerMegabyte, mayUseMetered };
        const paths: PathResult[] = [];
        for (const path of target.paths) paths.push(await this.testPath(target, path, wishes, call));
        const wans = parts.state.resolved.multiWan.wans.map(({ device }) => device);
        return {
          peer,
          slice: target.slice,
          paths,
          unusedWans: this.unusedWans(paths),
          suggestions: suggestionsFrom(paths, wans),
        };
      }),
    );
  }

  private unusedWans(paths: readonly PathResult[]): UnusedWan[] {
    const { state, steerer } = this.parts;
    const health = steerer.health(state.network);
    return state.resolved.multiWan.wans.flatMap((wan): UnusedWan[] => {
      if (!wan.enabled || wan.family !== 4 || paths.some((path) => path.wan === wan.device)) return [];
      const { isDrained, online } = health(wan);
      return [{ wan: wan.device, state: isDrained ? "drained" : online ? "online" : "offline" }];
    });
  }

  private targetOf(peer: string, slice: string | undefined): Target {
    const { gateways, gatewayPaths } = this.parts.state.resolved;
    const toPeer = gateways.filter((gateway) => gateway.peer === peer);
    if (toPeer.length === 0) {
      const hint = didYouMean(peer, distinct(gateways.flatMap((gateway) => gateway.peer ?? [])));
      throw new Failure(`No gateway leads to "${peer}".${hint} "slicegate sites" lists the peers.`);
    }
    const [gateway, second] = toPeer.filter((one) => slice === undefined || one.slice === slice);
    if (!gateway || second)
      throw new Failure(`Give --slice one of ${peer}'s slices: ${toPeer.map((one) => one.slice).join(", ")}.`);
    const state = this.parts.steerer.paths.gatewayState(gateway.key);
    if (!state?.paths.some(({ isUp }) => isUp)) throw new Failure(`No path to ${peer} is up. Run "slicegate doctor".`);
    if (state.peerKind === "stock")
      throw new Failure(`${peer} is not a slicegate, and has no speed test. Run iperf3 between two apps instead.`);
    return { peer, slice: gateway.slice, paths: gatewayPaths.get(gateway.key) ?? [] };
  }

  /** Returns the peer's terms. With `run`, the peer then waits for it. */
  private async ask(target: Target, path: Path, run: Run | undefined, signal: AbortSignal): Promise<Terms> {
    const answer = await beginSpeedtest(path, { run }, signal).catch((error: unknown) => {
      if (!(error instanceof Unimplemented)) throw error;
      throw new PeerRefusal(`${target.peer} has no speed test. It needs slicegate 0.4.0 or later.`);
    });
    if ("refusal" in answer) throw refusalOf(answer.refusal, target);
    return answer.terms;
  }

  /** Throws a Failure if the path cannot be tested. */
  private requireTerms(path: Path): Terms {
    if (!this.parts.steerer.paths.isUp(path)) throw new Failure("it is down");
    const terms = ownTerms(this.parts, path);
    if (!terms) throw new Failure("its WAN is near its budget, or over it");
    return terms;
  }

  private async meteredPaths(
    target: Target,
    signal: AbortSignal,
  ): Promise<{ id: number; where: string; bytes: number }[]> {
    const metered = [];
    for (const path of target.paths) {
      try {
        const [own, peers] = [this.requireTerms(path), await this.ask(target, path, undefined, signal)];
        const where = [own.isMetered && "here", peers.isMetered && `at ${target.peer}`].filter(Boolean).join(" and ");
        if (where) metered.push({ id: path.id, where, bytes: Math.min(own.bytes, peers.bytes) });
      } catch (error) {
        // The test itself says why it skips a path.
        if (!(error instanceof Failure) || error instanceof PeerRefusal) throw error;
      }
    }
    return metered;
  }

  private async testPath(target: Target, path: Path, wishes: Wishes, call: ControlCall): Promise<PathResult> {
    const { signal, progress } = call;
    const drained = this.parts.steerer.paths.pathState(path)?.isDrained;
    const result: PathResult = { id: path.id, wan: wanOf(this.parts, path), drained };
    try {
      for (const direction of directions) {
        const [own, wan] = [this.requireTerms(path), wanOf(this.parts, path)];
        if (own.isMetered && !wishes.mayUseMetered) throw new Failure(meteredRefusal);
        const asked = { ...wishes, direction, bytes: Math.min(wishes.bytes, own.bytes), queueMs: own.queueMs };
        const peers = await this.ask(target, path, asked, signal);
        const run = {
          ...asked,
          bytes: Math.min(asked.bytes, peers.bytes),
          queueMs: Math.min(own.queueMs, peers.queueMs),
        };
        progress(`Path ${path.id}: ${direction}…`);
        const measured = await measure(this.parts, { path, wan }, run, signal);
        result[direction] = runResult(measured, await endSpeedtest(path, signal), run.queueMs);
      }
      return result;
    } catch (error) {
      if (!(error instanceof Failure) || error instanceof PeerRefusal || signal.aborted) throw error;
      return { ...result, skipped: error.message };
    }
  }
}
