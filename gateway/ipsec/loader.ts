import { isDeepStrictEqual } from "node:util";
import { listSas } from "./associations.ts";
import type { Definition } from "./definition.ts";
import { textIn, ViciError, type Request } from "./vici-message.ts";
import type { Vici } from "./vici.ts";

interface Loaded {
  definition: Definition;
  /** charon's name for the private key. Tunnels may share one. */
  keyId?: string;
  /** Its SAs may be from before a change of its addresses. Those keep the children that it had then. */
  hasOlderSas?: boolean;
  /** The children that may still get an SA from before their change, as a request for one is under way. */
  outdated?: string[];
  /** Why charon would not take it. */
  refusal?: string;
}

/** Keeps what one run of charon has loaded equal to the definitions. Its methods throw only if charon has gone. */
export class Loader {
  private readonly loaded = new Map<string, Loaded>();

  constructor(private readonly vici: Vici) {}

  has(id: string): boolean {
    return this.loaded.has(id) && this.refusalOf(id) === undefined;
  }

  refusalOf(id: string): string | undefined {
    return this.loaded.get(id)?.refusal;
  }

  /** Loads what differs, and ends the SAs of what has changed or gone. */
  async follow(definitions: ReadonlyMap<string, Definition>): Promise<void> {
    // Removals come first, as another tunnel may be about to get this one's identity or pool.
    for (const [id, loaded] of this.loaded) if (!canUpdate(loaded, definitions.get(id))) await this.unload(id, loaded);
    for (const [id, definition] of definitions) {
      const former = this.loaded.get(id);
      if (isDeepStrictEqual(former?.definition, definition)) continue;
      const loaded: Loaded = { ...former, definition };
      this.loaded.set(id, loaded);
      try {
        if (former) await this.update(id, former.definition, loaded);
        else await this.load(id, loaded);
      } catch (error) {
        if (!(error instanceof ViciError) || !this.vici.isOpen) throw error;
        await this.unload(id, loaded);
        this.loaded.set(id, { definition, refusal: error.message });
      }
    }
    for (const [id, loaded] of this.loaded) if (loaded.outdated?.length) await this.endOutdated(id, loaded);
  }

  /** Ends an IKE SA now, whether or not the peer answers. */
  async terminate(sa: string): Promise<void> {
    await this.attempt("terminate", { "ike-id": sa, force: "yes", timeout: -1 });
  }

  /** Runs a command that charon may refuse because its object has gone. */
  async attempt(command: string, request: Request): Promise<void> {
    try {
      await this.vici.call(command, request);
    } catch (error) {
      if (!(error instanceof ViciError) || !this.vici.isOpen) throw error;
    }
  }

  private async load(id: string, loaded: Loaded): Promise<void> {
    const { vici } = this;
    const { credentials, keyOwner, pools } = loaded.definition.ike;
    if (credentials.method === "psk")
      await vici.call("load-shared", { id, type: "IKE", data: credentials.sharedKey, owners: [keyOwner] });
    else {
      loaded.keyId = textIn(await vici.call("load-key", { type: "any", data: credentials.privateKey }), "id");
      for (const data of credentials.intermediates) await vici.call("load-cert", { type: "X509", flag: "NONE", data });
    }
    for (const { name, text } of pools) await vici.call("load-pool", { [name]: { addrs: text } });
    await this.loadConnection(id, loaded.definition);
  }

  private async update(id: string, former: Definition, loaded: Loaded): Promise<void> {
    const { addresses, children } = loaded.definition;
    await this.loadConnection(id, loaded.definition);
    if (!isDeepStrictEqual(addresses, former.addresses)) loaded.hasOlderSas = (await listSas(this.vici, id)).length > 0;
    const changed = [...former.children].filter(([name, request]) => !isDeepStrictEqual(request, children.get(name)));
    loaded.outdated = [...(loaded.outdated ?? []), ...changed.map(([name]) => name)];
  }

  /** A request that is under way keeps the subnets that it began with, and so would its SA, through every rekeying. */
  private async endOutdated(id: string, loaded: Loaded): Promise<void> {
    const asking = (await listSas(this.vici, id)).filter(({ isCreatingChild }) => isCreatingChild);
    for (const sa of asking) if (sa.state === "connecting") await this.terminate(sa.id);
    for (const child of loaded.outdated ?? []) await this.attempt("terminate", { ike: id, child, timeout: -1 });
    if (asking.every(({ state }) => state !== "established")) loaded.outdated = undefined;
  }

  private async loadConnection(id: string, { ike, addresses, children }: Definition): Promise<void> {
    const remote_addrs = addresses.length > 0 ? addresses : undefined;
    await this.vici.call("load-conn", {
      [id]: { ...ike.connection, remote_addrs, children: Object.fromEntries(children) },
    });
  }

  private async unload(id: string, { definition, keyId }: Loaded): Promise<void> {
    this.loaded.delete(id);
    await this.attempt("unload-conn", { name: id });
    // Unloading leaves SAs running. With `force` they end now, whether or not the peer answers.
    await this.attempt("terminate", { ike: id, force: "yes", timeout: -1 });
    await this.attempt("unload-shared", { id });
    const others = [...this.loaded.values()].filter(({ refusal }) => refusal === undefined);
    if (keyId !== undefined && !others.some((other) => other.keyId === keyId))
      await this.attempt("unload-key", { id: keyId });
    const sharedPools = others.flatMap((other) => other.definition.ike.pools.map(({ name }) => name));
    for (const { name } of definition.ike.pools)
      if (!sharedPools.includes(name)) await this.attempt("unload-pool", { name });
  }
}

/** Whether the tunnel's IKE SAs can stay. */
function canUpdate({ definition, hasOlderSas, refusal }: Loaded, next: Definition | undefined): boolean {
  if (refusal !== undefined) return isDeepStrictEqual(definition, next);
  if (!next || !isDeepStrictEqual(definition.ike, next.ike)) return false;
  const hasOtherAddresses = hasOlderSas === true || !isDeepStrictEqual(definition.addresses, next.addresses);
  return !hasOtherAddresses || isDeepStrictEqual(definition.children, next.children);
}
