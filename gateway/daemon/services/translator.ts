import { setTimeout as sleep } from "node:timers/promises";
import { protocolNumbers } from "../../../cnf/match/match.ts";
import { SetElements, type OwnedElements } from "../../../native/converge/set-elements.ts";
import type { Problem } from "../../../native/errors/problem.ts";
import type { Address } from "../../../native/net/address.ts";
import { FlushSockets, forgetChosenConnections, type Connection } from "../../../native/netlink/conntrack.ts";
import type { Packed } from "../../../native/nftables/elements.ts";
import { expectedFailure } from "../../../native/process/descriptors.ts";
import { Loop } from "../../../native/timers/loop.ts";
import {
  addressElements,
  exportElements,
  importElements,
  packEndpoint,
  sourceElements,
} from "../../services/elements.ts";
import type { Service } from "../../services/model.ts";
import type { Site } from "../../site/site.ts";
import type { Protocol } from "../../slices/model.ts";
import { translatedMark } from "../../slices/numbers.ts";
import { admittedSet } from "../../slices/plan-isolation.ts";
import { serviceSets, type ServiceSets } from "../../slices/plan-services.ts";
import { kernelProblem } from "../kernel.ts";

const nothing: OwnedElements = new Map();
const protocols = ["tcp", "udp"] as const;
/** Each flush goes through the kernel's whole table of connections, so changes that come faster share one. */
const flushPauseMs = 200;

/** Writes the services' translations and the admitted pods into the kernel's sets. */
export class Translator {
  problems: Problem[] = [];
  private readonly elements = new SetElements();
  private site: Site | undefined;
  private sets = new Map<string, ServiceSets>();
  /** The names of all the sets that the site has. */
  private names = new Set<string>();
  private needsSurvey = false;
  /** What the sets hold is known, but for what other programs may have done. */
  private hasSurveyed = false;
  /** By slice and protocol, the endpoints that have lost their place: before the write, and after it. */
  private leaving: [slice: string, Protocol, Set<Packed>][] = [];
  private readonly left = new Map<string, Record<Protocol, Set<Packed>>>();
  private readonly flushSockets = new FlushSockets();
  private readonly flushes = new Loop(() => this.flush());

  /** Takes in a site whose filter is in the kernel. Its sets may be new, or another program may have changed them. */
  follow(site: Site): void {
    this.site = site;
    this.sets = new Map(
      site.translations.flatMap(({ slice: { name }, hasServices }) => (hasServices ? [[name, serviceSets(name)]] : [])),
    );
    const admitted = site.isolations.map(({ slice }) => admittedSet(slice.name));
    this.names = new Set(
      [...admitted, ...[...this.sets.values()].flatMap((sets) => Object.values({ ...sets }))].map(String),
    );
    this.needsSurvey = true;
  }

  setService(slice: string, id: string, service: Service | undefined, former: Service | undefined): void {
    const sets = this.sets.get(slice);
    const { placement, derived = [] } = service ?? {};
    if (placement !== former?.placement)
      this.want(slice, `export ${id}`, sets && placement ? exportElements(sets, placement) : nothing);
    this.want(
      slice,
      `import ${id}`,
      sets
        ? importElements(
            sets,
            derived.flatMap(({ forwards }) => forwards),
          )
        : nothing,
    );
  }

  setSource(slice: string, source: Address | undefined): void {
    this.elements.want(`source ${slice}`, source ? sourceElements(serviceSets(slice), source) : nothing);
  }

  setAdmitted(slice: string, addresses: readonly Address[]): void {
    this.elements.want(`admitted ${slice}`, new Map([[admittedSet(slice).toString(), addressElements(addresses)]]));
  }

  /** Writes what has changed. With `isWhole`, all has been set, and the sets are also checked if a pass has run. */
  async write(isWhole: boolean): Promise<void> {
    const table = this.site?.claim.nftTable;
    if (table === undefined || (this.needsSurvey && !isWhole && !this.hasSurveyed)) return;
    try {
      if (this.needsSurvey && isWhole) {
        this.needsSurvey = false;
        await this.elements.survey(table, [...this.names]);
        this.hasSurveyed = true;
      }
      await this.elements.write(table, this.names);
      if (isWhole) this.problems = [];
    } catch (error) {
      this.needsSurvey = true;
      this.hasSurveyed = false;
      this.problems = [kernelProblem(expectedFailure(error))];
      return;
    }
    for (const [slice, protocol, endpoints] of this.leaving.splice(0)) {
      const left = this.left.get(slice) ?? { tcp: new Set(), udp: new Set() };
      for (const endpoint of endpoints) left[protocol].add(endpoint);
      this.left.set(slice, left);
      this.flushes.request();
    }
  }

  async stop(): Promise<void> {
    await this.flushes.stop();
    this.elements.close();
    this.flushSockets.close();
  }

  private want(slice: string, owner: string, elements: OwnedElements): void {
    const dropped = this.elements.want(owner, elements);
    const sets = this.sets.get(slice);
    for (const protocol of protocols) {
      const endpoints = sets && dropped.get(sets[protocol].toString());
      if (endpoints?.size) this.leaving.push([slice, protocol, endpoints]);
    }
  }

  /**
   * Forgets the connections that would stay with an endpoint that has left: UDP flows, and TCP connections that are
   * still being opened. Their next packet picks again. An open TCP connection stays, and ends by itself.
   */
  private async flush(): Promise<void> {
    const { site } = this;
    const batches = [...this.left];
    this.left.clear();
    for (const [name, left] of batches) {
      const slice = site?.slices.find((one) => one.name === name);
      for (const protocol of protocols.filter((one) => left[one].size > 0)) {
        if (!site || !slice) continue;
        const hasLeft = (connection: Connection): boolean => {
          const endpoint =
            connection.protocol === protocolNumbers.udp || !connection.hasReply ? connection.endpoint() : undefined;
          return endpoint !== undefined && left[protocol].has(packEndpoint(endpoint));
        };
        const mark = translatedMark(site.claim, slice, protocol);
        await forgetChosenConnections(mark, hasLeft, this.flushSockets).catch((error: unknown) => {
          this.problems = [kernelProblem(expectedFailure(error))];
        });
      }
    }
    await sleep(flushPauseMs);
  }
}
