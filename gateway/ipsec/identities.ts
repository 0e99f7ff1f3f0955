// charon picks a shared key, and a connection, by the two identities alone. So tunnels must differ in those.
import { isDeepStrictEqual } from "node:util";
import type { IpsecTunnel } from "../../cnf/ipsec/model.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";

const anyone = "%any";

/** With a shared key, a peer that has no identifier must call itself by its address or name, as in ipsec.conf. */
export function remoteIdOf({ remoteId, remote, credentials }: IpsecTunnel): string | undefined {
  return remoteId ?? (credentials.method === "psk" ? remote : undefined);
}

/** charon tries a key if either end is one of its owners. Were our own identity one, it would admit every peer. */
export function keyOwnerOf(tunnel: IpsecTunnel): string {
  return remoteIdOf(tunnel) ?? anyone;
}

/** `%any`, a subnet, a range of addresses, or a lone `*`. */
function isAnyone(id: string): boolean {
  return /^(%any6?|\*|0\.0\.0\.0|::|[\d.a-f:]+\/\d+|[\d.]+-[\d.]+)$/i.test(id);
}

function isPattern(id: string): boolean {
  return isAnyone(id) || id.includes("*");
}

function normal(id: string): string {
  return id.toLowerCase().replace(/^(@+|(fqdn|dns|email|rfc822|ipv4|ipv6):)|\s/g, "");
}

/** Whether an identity that fits `id` may fit `pattern` too. In doubt, it says yes. */
function mayCover(pattern: string, id: string): boolean {
  if (isAnyone(pattern)) return true;
  if (!pattern.includes("*")) return normal(pattern) === normal(id);
  return pattern.includes("=") ? id.includes("=") : normal(id).endsWith(normal(pattern).replace(/^.*\*/, ""));
}

/** Whether the key of `one` would admit a peer to `other`. */
function admitsTo(one: IpsecTunnel, other: IpsecTunnel): boolean {
  const owner = keyOwnerOf(one);
  const theirs = keyOwnerOf(other);
  return mayCover(owner, theirs) || mayCover(theirs, owner) || mayCover(owner, other.localId ?? "");
}

/** What tells the two ends of a tunnel with one known peer. Undefined if it has many. */
function endsOf(tunnel: IpsecTunnel): string | undefined {
  const { localId, credentials } = tunnel;
  const peer = remoteIdOf(tunnel) ?? tunnel.remote;
  const own = localId ?? (credentials.method === "pubkey" ? credentials.certificate : "");
  return peer === undefined || isPattern(peer) ? undefined : `${normal(own)} ${normal(peer)}`;
}

function conflictOf(tunnel: IpsecTunnel, other: IpsecTunnel): string | undefined {
  const [own, theirs] = [tunnel.credentials, other.credentials];
  const haveTwoKeys = own.method === "psk" && theirs.method === "psk" && own.sharedKey !== theirs.sharedKey;
  if (haveTwoKeys && (admitsTo(tunnel, other) || admitsTo(other, tunnel)))
    return `its identities overlap those of ${other.subject.object}, so one's key would admit the other's peer. Give each a remote_identifier of its own`;
  if (endsOf(tunnel) !== undefined && endsOf(tunnel) === endsOf(other))
    return `${other.subject.object} is between the same two identities, and each would end the other. Put all connections in one resource, or use other identifiers`;
  return undefined;
}

/** The tunnel with the lower rank stays. */
function rankOf(tunnel: IpsecTunnel, former: IpsecTunnel | undefined): number {
  const identities = (one: IpsecTunnel): unknown => [one.localId, remoteIdOf(one), one.remote];
  const hasOtherIdentities = former === undefined || !isDeepStrictEqual(identities(former), identities(tunnel));
  // From the weightiest to the lightest.
  const marks = [
    former === undefined,
    hasOtherIdentities,
    !isDeepStrictEqual(former?.credentials, tunnel.credentials),
    isPattern(keyOwnerOf(tunnel)),
  ];
  return marks.reduce((rank, mark) => 2 * rank + Number(mark), 0);
}

/**
 * Returns why some tunnels cannot run beside the others, by their ids. Of two that conflict, the one stays that is
 * closer to its version in `running`, and else one with a single peer.
 */
export function identityConflicts(
  tunnels: readonly IpsecTunnel[],
  running: readonly IpsecTunnel[] = [],
): Map<string, string> {
  const formers = new Map(running.map((tunnel) => [tunnel.id, tunnel]));
  const rank = (tunnel: IpsecTunnel): number => rankOf(tunnel, formers.get(tunnel.id));
  const admitted: IpsecTunnel[] = [];
  const conflicts = new Map<string, string>();
  for (const tunnel of tunnels.toSorted((one, other) => rank(one) - rank(other))) {
    const [conflict] = admitted.flatMap((other) => conflictOf(tunnel, other) ?? []);
    if (conflict) conflicts.set(tunnel.id, conflict);
    else admitted.push(tunnel);
  }
  return conflicts;
}

/** The conflicts as a daemon that starts with these tunnels would find them. */
export function identityProblems(tunnels: readonly IpsecTunnel[]): Problem[] {
  const conflicts = identityConflicts(tunnels);
  return tunnels.flatMap(({ id, subject }) => {
    const conflict = conflicts.get(id);
    return conflict ? problem("ipsec-failed", subject, `The tunnel cannot run: ${conflict}.`) : [];
  });
}
