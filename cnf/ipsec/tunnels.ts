// Makes one tunnel of each IpsecSite and IpsecHost, with its proposals and its Secret.
import { hash } from "node:crypto";
import { distinct } from "../../native/collections/diff.ts";
import { hasErrors, type Outcome, type Problem, type ProblemCode } from "../../native/errors/problem.ts";
import { parseAddress } from "../../native/net/address.ts";
import { grouped } from "../../native/parsing/extent.ts";
import { parseDnsName } from "../../native/parsing/fields.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { limits } from "../../native/parsing/limits.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { problemAt, type FieldPath } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { proposalsFor, type Algorithms } from "./algorithms.ts";
import { readCredentials, secretAnnotation, secretKeyOf, secretNameOf } from "./credentials.ts";
import type { IpsecChild, IpsecTunnel } from "./model.ts";
import { readProposal, readTunnelFields, type ConnectionFields, type TunnelFields } from "./schemas.ts";
import { isWide } from "./selectors.ts";

/** A tunnel that has no device yet. */
export type UnplacedTunnel = Omit<IpsecTunnel, "device" | "interfaceId">;

type Report = (code: ProblemCode, path: FieldPath, message: string) => void;

const startActions = { start: "start", route: "trap", add: "none" } as const;
const longestPlainName = 63;

/** Returns a name that strongSwan's logs and commands take. Different texts give different names. */
function plainName(text: string): string {
  if (/^[\w.-]+$/.test(text) && text.length <= longestPlainName) return text;
  return `${text.replace(/[^\w.-]/g, "_").slice(0, longestPlainName - 9)}-${hash("sha256", text).slice(0, 8)}`;
}

export function tunnelIdOf({ kind, name }: Resource): string {
  return `${kind === "IpsecSite" ? "site" : "host"}-${plainName(name)}`;
}

/** Upstream knows no namespaces here. One in the tunnel's own is preferred. */
function findProposal(name: string, { namespace }: Resource, resources: readonly Resource[]): Resource | undefined {
  const named = resources.filter((one) => one.kind === "IpsecProposal" && one.name === name);
  return named.find((one) => one.namespace === namespace) ?? named[0];
}

function checkConnection(fields: TunnelFields, connection: ConnectionFields, index: number, report: Report): void {
  const at = (key: keyof ConnectionFields): FieldPath => ["spec", "connections", index, key];
  const isRouteBased = fields.type === "VTI-based";
  if (fields.connections.findIndex(({ name }) => name === connection.name) < index)
    report("value-invalid", at("name"), "an earlier connection has this name. Rename one.");
  if (connection.conn_type === "transport") {
    const inner = [connection.local_subnet, connection.remote_subnet].flat();
    const virtual = [...connection.local_sourceip, ...connection.remote_sourceip];
    if (isRouteBased || !parseAddress(fields.remote) || virtual.length > 0)
      report("value-invalid", at("conn_type"), "transport needs policy-based, an address as remote, and no sourceip.");
    else if (inner.some(({ subnet }) => !/\/(32|128)$/.test(subnet)))
      report("value-invalid", at("conn_type"), "transport is between two addresses. Use tunnel for subnets.");
  }
  const unused: [keyof ConnectionFields, boolean, string][] = [
    ["mark", !isRouteBased, "the type is not VTI-based"],
    ["if_id", true, "the gateway numbers its own devices"],
    ["remote_updown", true, "it is for the other end"],
    ["remote_firewall", true, "it is for the other end"],
  ];
  for (const [key, isUnused, why] of unused)
    if (isUnused && connection[key] !== undefined)
      report("option-unsupported", at(key), `it has no effect, as ${why}. Remove it.`);
}

function childOf(fields: TunnelFields, connection: ConnectionFields, named: Algorithms[]): IpsecChild {
  return {
    name: plainName(connection.name),
    mode: connection.conn_type,
    startAction: fields.remote === "" ? "none" : startActions[connection.mode],
    local: connection.local_subnet,
    remote: connection.remote_subnet,
    proposals: proposalsFor("esp", named, fields.force_crypto_proposal),
    updown: connection.local_updown ?? (connection.local_firewall ? "firewall" : undefined),
    isLeftToZones: connection.local_firewall === false && connection.local_updown === undefined,
  };
}

/**
 * What a tunnel counts towards `limits.ipsecSubnets`. A remote subnet that stands for the Internet needs a routing rule for
 * each local one. Each connection leads to all of the pools, and one with no subnets still has its firewall rules.
 */
export function subnetCount({ children, pools }: Pick<IpsecTunnel, "children" | "pools">): number {
  const pooled = pools.flatMap(({ subnets }) => subnets).length;
  return children.reduce((sum, { local, remote }) => {
    const wide = remote.filter(({ subnet }) => isWide(subnet)).length;
    return sum + Math.max(1, local.length) * Math.max(1, wide) + Math.max(1, remote.length + pooled);
  }, 0);
}

/** `others` are the resources that it may name, and `room` is the most that its `subnetCount` may be. */
function tunnelOf(resource: Resource, others: readonly Resource[], room: number): Outcome<UnplacedTunnel> {
  const { value: fields, problems: found } = readTunnelFields(resource);
  if (!fields) return { problems: found };
  const problems: Problem[] = [...found];
  const report: Report = (code, path, message) => problems.push(problemAt(code, resource.origin, path, message));
  const algorithmsOf = (names: string[], ...path: FieldPath): Algorithms[] =>
    names.flatMap((name) => {
      const proposal = findProposal(name, resource, others);
      const algorithms = proposal && readProposal(proposal).value;
      const fault = proposal
        ? `the IpsecProposal ${proposal.name} is refused. Mend it.`
        : `there is no IpsecProposal ${name.slice(0, 64)} with this purpose.${didYouMean(name, proposalNames(others)) || " Algorithms are named in an IpsecProposal, and that is named here."}`;
      if (!algorithms) report("reference-unknown", ["spec", ...path, "crypto_proposal"], fault);
      return algorithms ?? [];
    });

  const proposals = proposalsFor("ike", algorithmsOf(fields.crypto_proposal), fields.force_crypto_proposal);
  const children = fields.connections.map((connection, index) => {
    checkConnection(fields, connection, index, report);
    return childOf(fields, connection, algorithmsOf(connection.crypto_proposal, "connections", index));
  });
  const pools = distinct(
    fields.connections.flatMap(({ remote_sourceip: list }) => list),
    ({ name }) => name,
  );
  if (subnetCount({ children, pools }) > room) {
    const message = `all tunnels together may have ${grouped(limits.ipsecSubnets)} subnets. Join some, or remove some.`;
    report("limit-exceeded", ["spec", "connections"], message);
  }
  const secretName = secretNameOf(resource);
  const secret = secretName ? others.find(({ key }) => key === secretKeyOf(resource)) : undefined;
  if (secretName && !secret) {
    // What does not look like a name may be the key itself.
    const message =
      parseDnsName(secretName) === secretName && !/\w{20}/.test(secretName)
        ? `there is no Secret ${secretName.slice(0, 64)} in this resource's namespace, or the gateway may not read it.`
        : `expected the name of a Secret as ${secretAnnotation}, and there is none with this one.`;
    report("secret-missing", ["metadata", "annotations"], message);
    return { problems };
  }
  const credentials = readCredentials(resource, fields, secret);
  problems.push(...credentials.problems);
  if (!credentials.value || hasErrors(problems)) return { problems };
  const { object, namespace } = resource.origin;
  const value = {
    id: tunnelIdOf(resource),
    name: resource.name,
    subject: { object, namespace },
    remote: fields.remote || undefined,
    localId: fields.local_identifier,
    remoteId: fields.remote_identifier,
    credentials: credentials.value,
    proposals,
    virtualAddresses: distinct(fields.connections.flatMap(({ local_sourceip: addresses }) => addresses)),
    pools,
    children,
    isRouteBased: fields.type === "VTI-based",
  };
  return { value, problems };
}

function proposalNames(resources: readonly Resource[]): string[] {
  return resources.flatMap(({ kind, name }) => (kind === "IpsecProposal" ? name : []));
}

/** Returns the resources among `others` that this one names. */
function namedBy(resource: Resource, others: readonly Resource[]): Resource[] {
  const fields = readTunnelFields(resource).value;
  const names = fields ? [fields, ...fields.connections].flatMap(({ crypto_proposal: list }) => list) : [];
  const secretKey = secretKeyOf(resource);
  return [
    ...distinct(names).flatMap((name) => findProposal(name, resource, others) ?? []),
    ...others.filter(({ key }) => key === secretKey),
  ];
}

/**
 * Returns the resource's tunnel. Its last good version includes its proposals and its Secret, so a bad edit of any of
 * them changes nothing that runs.
 */
export function readTunnel(
  resource: Resource,
  others: readonly Resource[],
  room: number,
  lastGood: LastGood<Resource[]>,
): Outcome<UnplacedTunnel> {
  const current = [resource, ...namedBy(resource, others)];
  return lastGood.read(`ipsec:${resource.key}`, { value: current, problems: [] }, (version) =>
    tunnelOf(version[0] ?? resource, version === current ? others : version, room),
  );
}
