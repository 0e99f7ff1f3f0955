// A tunnel in strongSwan's terms, which are those of swanctl.conf.
import { createHash } from "node:crypto";
import type { AddressPool, IpsecChild, IpsecCredentials, IpsecTunnel } from "../../cnf/ipsec/model.ts";
import type { Address } from "../../native/net/address.ts";
import { markText, type CharonSettings } from "./charon-settings.ts";
import { keyOwnerOf, remoteIdOf } from "./identities.ts";
import type { Request } from "./vici-message.ts";

/** The kernel's entries for a child in transport mode have no interface id, so a request id marks them as ours. */
const requestIds = { first: 0x5300_0000, count: 2 ** 24 } as const;

export function isOwnRequestId(id: number): boolean {
  return id >= requestIds.first && id < requestIds.first + requestIds.count;
}

function requestIdOf(tunnel: IpsecTunnel, child: IpsecChild): number {
  const digest = createHash("sha256").update(`${tunnel.id}/${child.name}`).digest();
  return requestIds.first + (digest.readUInt32BE() % requestIds.count);
}

export interface Definition {
  /** A change of this ends all of the tunnel's SAs. */
  ike: {
    remote?: string;
    connection: Request;
    credentials: IpsecCredentials;
    keyOwner: string;
    pools: readonly AddressPool[];
  };
  /** The peer's, with the one to dial first. Empty takes calls from anywhere. */
  addresses: readonly Address[];
  /** By name. A change of one ends only its own SAs. */
  children: ReadonlyMap<string, Request>;
}

function unlessEmpty(list: readonly string[]): readonly string[] | undefined {
  return list.length > 0 ? list : undefined;
}

function defineChild(child: IpsecChild, tunnel: IpsecTunnel, { esp, mark }: CharonSettings): Request {
  const { interfaceId } = tunnel;
  const identification =
    child.mode === "tunnel" ? { if_id_in: interfaceId, if_id_out: interfaceId } : { reqid: requestIdOf(tunnel, child) };
  return {
    mode: child.mode,
    local_ts: unlessEmpty(child.local.map(({ text }) => text)),
    remote_ts: unlessEmpty(child.remote.map(({ text }) => text)),
    esp_proposals: child.proposals,
    // The daemon starts the others itself, as charon would not try again after a refusal.
    start_action: child.startAction === "trap" ? "trap" : "none",
    rekey_time: "51m",
    life_time: "1h",
    // Sequence numbers end at 2^32.
    rekey_packets: 3e9,
    ...(esp === "kernel" && { ...identification, set_mark_out: markText({ ...mark, mask: 0xffff_ffff }) }),
  };
}

function defineConnection(tunnel: IpsecTunnel): Request {
  const { credentials } = tunnel;
  const pubkey = credentials.method === "pubkey" ? credentials : undefined;
  return {
    version: 2,
    proposals: tunnel.proposals,
    vips: unlessEmpty(tunnel.virtualAddresses),
    pools: unlessEmpty(tunnel.pools.map(({ name }) => name)),
    keyingtries: 1,
    dpd_delay: "10s",
    rekey_time: "171m",
    over_time: "9m",
    // This also sends INITIAL_CONTACT, so that a peer drops the SAs from before a crash or a failover.
    unique: "replace",
    send_cert: pubkey && "always",
    local: { auth: credentials.method, id: tunnel.localId, certs: pubkey && [pubkey.certificate] },
    // charon trusts every CA that any tunnel has loaded. `cacerts` narrows that to this tunnel's own.
    remote: { auth: credentials.method, id: remoteIdOf(tunnel), cacerts: pubkey?.authorities },
  };
}

export function defineTunnel(tunnel: IpsecTunnel, addresses: readonly Address[], settings: CharonSettings): Definition {
  const { remote, credentials, pools } = tunnel;
  return {
    ike: { remote, connection: defineConnection(tunnel), credentials, keyOwner: keyOwnerOf(tunnel), pools },
    addresses,
    children: new Map(tunnel.children.map((child) => [child.name, defineChild(child, tunnel, settings)])),
  };
}
