// Reads a site's IPsec resources.
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import { parseAddress, type Address } from "../../native/net/address.ts";
import type { Allocator } from "../../native/net/allocator.ts";
import type { Network } from "../../native/net/network.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { purposeLabel, type SdewanReader } from "../sdewan/reader.ts";
import { statedSubnets, type StatedSubnets } from "./closed.ts";
import { placeTunnels } from "./devices.ts";
import type { IpsecFacts, IpsecTunnel, RefusedTunnel, Tunnels } from "./model.ts";
import { readProposal } from "./schemas.ts";
import { isWide } from "./selectors.ts";
import { readTunnel, subnetCount, tunnelIdOf, type UnplacedTunnel } from "./tunnels.ts";
import { narrowForUserSpace, subnetsOf } from "./user-space.ts";

export interface IpsecInputs {
  reader: SdewanReader;
  /** All of the site's, for the Secrets among them. */
  resources: readonly Resource[];
  facts: IpsecFacts;
  names: ReadonlyMap<string, Address[]>;
  network: Network;
  dates: { nowMs: number; warnMs: number };
}

export interface ResolvedTunnels extends Tunnels {
  /** The good ones, with the connections that cannot run here. */
  wanted: IpsecTunnel[];
  /** What the resources state that are refused, or whose last edit is. `running` is the last good version. */
  refused: (StatedSubnets & { object: string; running?: IpsecTunnel })[];
  /** The resources that have none of `tunnels`. */
  idle: RefusedTunnel[];
  /** The host names of the peers whose own address is protected. They must resolve also while no tunnel runs. */
  peerNames: { name: string; isOutside: true; subject: Subject }[];
  problems: Problem[];
}

function expiryProblems({ credentials, subject }: UnplacedTunnel, { nowMs, warnMs }: IpsecInputs["dates"]): Problem[] {
  if (credentials.method !== "pubkey" || credentials.validUntilMs > nowMs + warnMs) return [];
  const hasExpired = credentials.validUntilMs <= nowMs;
  const day = new Date(credentials.validUntilMs).toISOString().slice(0, 10);
  const message = `Its certificate ${hasExpired ? "expired" : "expires"} on ${day}. Give it a new one.`;
  return [problem(hasExpired ? "certificate-unfit" : "certificate-expiring", subject, message)];
}

/** Returns why a resource gets no tunnel, whatever its spec says. */
function whyLeftOut(resource: Resource, earlier: readonly UnplacedTunnel[]): Problem | undefined {
  const { origin, labels, kind, name } = resource;
  const closed = "Its remote subnets are unreachable meanwhile.";
  if (labels[purposeLabel] === undefined)
    return problem("purpose-unknown", origin, `It has no ${purposeLabel} label. Add one. ${closed}`, "error");
  if (earlier.some(({ id }) => id === tunnelIdOf(resource)))
    return problem("resource-duplicate", origin, `Another namespace has an ${kind} ${name}. Rename one. ${closed}`);
  const tooMany = `At most ${limits.ipsecTunnels} IpsecSites and IpsecHosts are used. Remove some. ${closed}`;
  return earlier.length < limits.ipsecTunnels ? undefined : problem("limit-exceeded", origin, tooMany);
}

export function resolveTunnels(
  { reader, resources, facts: live, names, network, dates }: IpsecInputs,
  lastGood: LastGood<Resource[]>,
  allocator: Allocator,
): ResolvedTunnels {
  const proposals = reader.ofKinds(["IpsecProposal"]);
  const own = reader.ofKinds(["IpsecSite", "IpsecHost"]);
  const others = own.length > 0 ? [...proposals, ...resources.filter(({ kind }) => kind === "Secret")] : [];
  const problems = proposals.flatMap((proposal) => readProposal(proposal).problems);
  const good: UnplacedTunnel[] = [];
  const refused: (StatedSubnets & { subject: Subject; runningId?: string })[] = [];
  let room: number = limits.ipsecSubnets;
  for (const resource of own) {
    const stated = statedSubnets(resource, lastGood);
    const leftOut = whyLeftOut(resource, good);
    const { value, problems: found } = leftOut ? { problems: [leftOut] } : readTunnel(resource, others, room, lastGood);
    problems.push(...found, ...(value ? expiryProblems(value, dates) : []));
    if (value) good.push(value);
    room -= value ? subnetCount(value) : 0;
    if (found.some(({ severity }) => severity === "error"))
      refused.push(...stated.map((subnets) => ({ ...subnets, subject: resource.origin, runningId: value?.id })));
  }
  const peerNames = [
    ...good.filter(({ children, pools }) => pools.length === 0 && children.some(({ remote }) => remote.length === 0)),
    ...refused.filter(({ connections }) => connections.some(({ isToPeer }) => isToPeer)),
  ].flatMap(({ remote: name, subject: { object, namespace } }) =>
    name === undefined || parseAddress(name)
      ? []
      : ({ name, isOutside: true, subject: { object, namespace } } as const),
  );
  const facts = { ...live, names: new Map(peerNames.map(({ name }) => [name, names.get(name) ?? []])) };
  const wanted = placeTunnels(good, facts, allocator);
  const running = facts.esp === "userspace" ? narrowForUserSpace(wanted, network) : { value: wanted, problems: [] };
  const idle = own.flatMap((resource): RefusedTunnel | [] => {
    const { object, namespace } = resource.origin;
    const runs = running.value.some(({ subject }) => subject.object === object && subject.namespace === namespace);
    const { remote } = statedSubnets(resource, lastGood)[0] ?? {};
    return runs ? [] : { subject: { object, namespace }, name: resource.name, remote };
  });
  return {
    tunnels: running.value,
    idle,
    devices: distinct(wanted.map(({ device }) => device)),
    asksVirtual:
      wanted.some(({ virtualAddresses }) => virtualAddresses.length > 0) || refused.some((one) => one.asksVirtual),
    asksVirtualForInternet:
      wanted.some(
        ({ virtualAddresses, children }) =>
          virtualAddresses.length > 0 && children.some(({ remote }) => subnetsOf(remote).some(isWide)),
      ) ||
      refused.some(
        ({ asksVirtual, connections }) => asksVirtual && connections.some(({ remote }) => remote.some(isWide)),
      ),
    wanted,
    refused: refused.map(({ subject: { object }, runningId, ...stated }) => ({
      ...stated,
      object,
      running: wanted.find(({ id }) => id === runningId),
    })),
    peerNames,
    facts,
    problems: [...problems, ...running.problems],
  };
}
