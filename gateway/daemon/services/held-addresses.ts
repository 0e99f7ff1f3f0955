import { problem, type Problem } from "../../../native/errors/problem.ts";
import type { Address } from "../../../native/net/address.ts";
import type { Network } from "../../../native/net/network.ts";
import type { Catalog } from "../../services/catalog.ts";
import type { Scope } from "../../services/scope.ts";
import type { Site } from "../../site/site.ts";
import type { Neighbours } from "./neighbours.ts";
import type { Translator } from "./translator.ts";

/** Holds each slice's source address while pods can call another site, and answers ARP for all that is handed out. */
export class HeldAddresses {
  /** By slice, the address that peers see on calls to imports. It is undefined if one is needed and none is free. */
  readonly sources = new Map<string, Address | undefined>();

  constructor(
    private readonly catalog: Catalog,
    private readonly translator: Translator,
    private readonly neighbours: Neighbours,
  ) {}

  problemsIn(scopes: ReadonlyMap<string, Scope>): Problem[] {
    return [...scopes.values()].flatMap(({ slice, subject }) => {
      const message = `No address of slice ${slice} is free for pods' calls to other sites. Give slices.${slice}.serviceAddresses a subnet that no host or share uses.`;
      return this.sources.has(slice) && !this.sources.get(slice) ? problem("import-refused", subject, message) : [];
    });
  }

  update({ slices }: Site, network: Network, scopes: ReadonlyMap<string, Scope>): void {
    const leased = new Map<string, Address[]>();
    const calling = new Set<string>();
    for (const { slice, placement, isImported, sites } of this.catalog.services.values()) {
      const addresses = leased.get(slice) ?? [];
      if (placement)
        addresses.push(...placement.leased, ...(placement.exported.address ? [placement.exported.address] : []));
      leased.set(slice, addresses);
      if (isImported && sites.some(({ source }) => source !== "local")) calling.add(slice);
    }
    for (const slice of new Set([...scopes.keys(), ...this.sources.keys(), ...this.neighbours.slices])) {
      const source = this.catalog.holdSource(
        slice,
        calling.has(slice) ? scopes.get(slice) : undefined,
        performance.now(),
      );
      if (calling.has(slice)) this.sources.set(slice, source);
      else this.sources.delete(slice);
      this.translator.setSource(slice, source);
      const attachment = slices.find(({ name }) => name === slice)?.attachment;
      this.neighbours.follow(slice, attachment && network.devices.get(attachment), [
        ...(leased.get(slice) ?? []),
        ...(source ? [source] : []),
      ]);
    }
  }
}
