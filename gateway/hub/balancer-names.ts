import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import { parseAddress, type Address } from "../../native/net/address.ts";
import { defaultEgress } from "../../native/sockets/lookup.ts";
import { Names, type NameMemory, type WantedName } from "../sources/names.ts";

/** Resolves load balancers' host names, as AWS gives them. Upstream's clients take only addresses. */
export class BalancerNames {
  private readonly names: Names;
  private wanted: WantedName[] = [];

  constructor(onChange: () => void) {
    const memory: NameMemory = { value: new Map(), save: (value) => Object.assign(memory, { value }) };
    this.names = new Names(memory, () => defaultEgress, onChange);
  }

  /** The addresses of `hosts` that are known so far. A name stays resolved only while every round asks for it. */
  addressesOf(hosts: readonly string[], subject: Subject): Address[] {
    this.wanted.push(...hosts.flatMap((name) => (parseAddress(name) ? [] : { name, isOutside: true, subject })));
    return distinct(hosts.flatMap((host) => parseAddress(host) ?? this.names.found.get(host) ?? []));
  }

  /**
   * Resolves the names that this round asked for from now on. Returns a problem for each that fails, unless its gateway
   * is up.
   */
  endRound(isUp: (gateway: Subject) => boolean): Problem[] {
    this.names.want(this.wanted.splice(0));
    const message =
      "The load balancer's name does not resolve here, so an upstream client is not told its addresses. A new one takes some minutes; else check the pod's DNS.";
    return this.names.problems.flatMap((found) => (isUp(found) ? [] : problem("name-unresolved", found, message)));
  }

  stop(): void {
    this.names.stop();
  }
}
