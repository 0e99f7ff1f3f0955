import type { GatewayState } from "../../paths/state.ts";
import type { Catalog } from "../../services/catalog.ts";
import { takeDistances } from "../../services/choose.ts";
import type { Scope } from "../../services/scope.ts";
import type { Distances } from "./distances.ts";
import type { Exchange } from "./exchange.ts";
import type { MarkedNames } from "./marked-names.ts";

export interface RerouterParts {
  catalog: Catalog;
  distances: Distances;
  exchange: Exchange;
  marked: MarkedNames;
  gatewayStates(): ReadonlyMap<string, GatewayState>;
}

/** Marks the names for which the gateways' new distances may change the choice of a site. */
export class Rerouter {
  /** A gateway may have come up or gone down since the last review. */
  hasSteered = false;
  /** The slices in which an exporter's distance may have changed. */
  private readonly moved = new Set<string>();

  constructor(private readonly parts: RerouterParts) {}

  /** A peer has told of other distances to this slice's exporters. */
  onExportersChanged(slice: string): void {
    this.moved.add(slice);
  }

  /** `gatewayKeys` are those of the gateways that can run. */
  review(scopes: ReadonlyMap<string, Scope>, gatewayKeys: Iterable<string>, nowMs: number): void {
    const { moved } = this;
    const { catalog, distances, exchange, marked } = this.parts;
    this.hasSteered = false;
    const gateways = distances.follow(gatewayKeys, this.parts.gatewayStates(), nowMs);
    let hasSourceChanged = false;
    for (const { slice, peers, relay } of scopes.values())
      for (const { gatewayKey } of peers) {
        const change = gateways.get(gatewayKey);
        if (change) moved.add(slice);
        if (change && relay) hasSourceChanged ||= change.wasUp !== distances.isUp(gatewayKey);
      }
    if (moved.size === 0) return;
    const affected = [...catalog.services].filter(([, { slice, sites }]) => {
      const scope = moved.has(slice) ? scopes.get(slice) : undefined;
      return scope && takeDistances(sites, (site) => exchange.distanceTo(scope, site));
    });
    // A name with another site to turn to comes first.
    marked.markRerouted(affected.flatMap(([id, { sites }]) => (sites.length > 1 ? id : [])));
    marked.markRerouted(affected.map(([id]) => id));
    // What the relay has told of a site counts once the gateway to that site is down.
    if (hasSourceChanged) marked.markStale(exchange.ids);
    moved.clear();
  }
}
