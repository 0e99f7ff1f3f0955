import { remoteSubnetsOf } from "../../cnf/ipsec/flows.ts";
import type { Ipsec } from "../../cnf/ipsec/model.ts";
import type { Match } from "../../cnf/match/match.ts";
import { describePorts, describeTerm } from "../../cnf/match/terms.ts";
import { purposeLabel, purposesIn } from "../../cnf/sdewan/reader.ts";
import { distinct } from "../../native/collections/diff.ts";
import { hasErrors } from "../../native/errors/problem.ts";
import { identityProblems } from "../ipsec/identities.ts";
import { resolveSite, type Site } from "../site/site.ts";
import { clustersIn } from "../slices/summary.ts";
import { reachKey } from "../slices/translation.ts";
import { InputFiles } from "../sources/inputs.ts";
import { noSiteMemory, noSourceMemory } from "../store/memory.ts";
import { siteOptions, type InputFlags } from "./flags.ts";
import { counted, describeProblems, report } from "./output.ts";
import { UsageError } from "./usage-error.ts";

function describeMatch({
  family,
  from,
  protocols,
  sources,
  destinations,
  destinationSet,
  sourcePorts,
  destinationPorts,
}: Match): object {
  const terms = (clauses: Match["sources"] = []): string[] => clauses.flat().map(describeTerm);
  return {
    family,
    from,
    protocols,
    sources: terms(sources),
    destinations: terms(destinations),
    destinationSet: destinationSet?.name,
    sourcePorts: sourcePorts && describePorts(sourcePorts),
    destinationPorts: destinationPorts && describePorts(destinationPorts),
  };
}

/** The resources that forward ports. A Service is listed whatever its names resolve to, as `check` resolves none. */
function portForwardsOf({ firewall, derivedStatuses }: Site): string[] {
  const services = [...derivedStatuses.keys()].flatMap((key) => {
    const [kind, , name] = key.split("/");
    return kind === "CNFHubSite" ? [] : `${kind}/${name}`;
  });
  return distinct([...firewall.destinationNat.flatMap(({ origin }) => origin?.object ?? []), ...services]);
}

function tunnelsOf({ tunnels, facts }: Ipsec): { object: string; remote: string; remoteSubnets: string[] }[] {
  return tunnels.map((tunnel) => ({
    object: tunnel.subject.object,
    remote: tunnel.remote ?? "%any",
    remoteSubnets: distinct(tunnel.children.flatMap((child) => remoteSubnetsOf(tunnel, child, facts))),
  }));
}

/** What was understood, for `--json`. */
function summarise({ cluster, purpose, roles, multiWan, slices, gateways, namespaceGroups, ipsec }: Site): object {
  return {
    cluster,
    purpose,
    wans: multiWan.wans.map(
      ({ name, device, enabled, nextHop, metric, weight, uploadKbps, downloadKbps, leastPercent, tracking }) => ({
        name,
        device,
        enabled,
        nextHop,
        metric,
        weight,
        uploadKbps,
        downloadKbps,
        adaptive: leastPercent && { minPercent: leastPercent },
        tracking,
      }),
    ),
    lans: roles.lans,
    policies: multiWan.policies.map(({ name, members, lastResort }) => ({
      name,
      lastResort,
      members: members.map(({ wan, metric, weight }) => ({ wan: wan.name, metric, weight })),
    })),
    rules: multiWan.rules.map(({ name, match, target, sticky }) => ({
      name,
      ...describeMatch(match),
      policy: typeof target === "string" ? target : target.name,
      stickySeconds: sticky?.timeoutSeconds,
    })),
    slices: slices.map(({ name, subnet, attachment, qos }) => {
      const { members, allowed, isIsolated } = namespaceGroups.find(({ slice }) => slice === name) ?? {};
      const namespaces = members?.length
        ? { namespaces: members, isolationEnabled: isIsolated, allowedNamespaces: allowed }
        : {};
      return { name, subnet, interface: attachment, qos, ...namespaces };
    }),
    gateways: gateways.map(({ name, role, readiness }) => ({
      name,
      role,
      type: readiness.state === "ready" ? readiness.pairing.kind.type : undefined,
      state: readiness.state,
    })),
    ipsec: tunnelsOf(ipsec),
  };
}

function describeSite(site: Site): string {
  const { cluster, purpose, roles, multiWan, slices, gateways, translations, namespaceGroups, ha } = site;
  const lists = {
    WANs: multiWan.wans.map(
      ({ name, nextHop, enabled }) => name + (nextHop ? ` via ${nextHop}` : "") + (enabled ? "" : " (disabled)"),
    ),
    LANs: roles.lans,
    "other gateway": ha?.peer ?? [],
    "shared addresses": [...(ha?.addresses ?? [])].flatMap(([device, all]) => all.map((one) => `${one} on ${device}`)),
    policies: multiWan.policies.map(({ name }) => name),
    rules: multiWan.rules.map(({ name }) => name),
    slices: slices.map(({ name, attachment }) => (attachment ? `${name} on ${attachment}` : name)),
    exposed: translations.flatMap(({ exposed }) =>
      exposed.map(({ address, port, protocol }) => `${address}:${port}/${protocol}`),
    ),
    named: translations.flatMap(({ named }) =>
      named.map(({ name = "", port, protocol }) => `${name}:${port}/${protocol}`),
    ),
    namespaces: namespaceGroups.flatMap(({ slice, members, isIsolated }) =>
      members.map((name) => `${name} in ${slice}${isIsolated ? " (isolated)" : ""}`),
    ),
    shared: slices.flatMap(
      ({ topology }) => topology?.shares.map(({ subnet, as }) => (as === subnet ? subnet : `${subnet} as ${as}`)) ?? [],
    ),
    routed: slices.flatMap(
      ({ topology }) => topology?.routes.map(({ peer, subnet }) => `${subnet} behind ${peer}`) ?? [],
    ),
    reached: translations.flatMap(({ reached }) => reached.map(reachKey)),
    gateways: gateways.map(({ name, readiness }) => `${name} (${readiness.state})`),
    "IPsec tunnels": tunnelsOf(site.ipsec).map(({ object, remote, remoteSubnets }) =>
      [object, "to", remote, ...(remoteSubnets.length > 0 ? ["for", remoteSubnets.join(" and ")] : [])].join(" "),
    ),
    "port forwards": portForwardsOf(site),
  };
  const title = (cluster ? `Cluster ${cluster}` : "This site") + (purpose ? `, purpose ${purpose}` : "");
  const lines = Object.entries(lists)
    .filter(([, items]) => items.length > 0)
    .map(([noun, items]) => `  ${noun}: ${items.join(", ")}`);
  return [title, ...(lines.length > 0 ? lines : ["  nothing to run"])]
    .map((line) => line.replace(/\p{Cc}/gu, " "))
    .join("\n");
}

/**
 * `slicegate check`: reads the inputs as `run` would, for each cluster and purpose in them, without the kernel. The
 * annotations' addresses stand in for the devices.
 */
export function check(flags: InputFlags & { json?: boolean }): number {
  const inputs = new InputFiles(flags, noSourceMemory).read();
  const isGiven = (flags.config ?? flags.annotations ?? flags.mwan3 ?? flags.resources) !== undefined;
  if (!isGiven && inputs.podDevices.length + inputs.problems.length === 0) {
    throw new UsageError("There is nothing to check. Give --config, --annotations, --mwan3 or --resources.");
  }
  const each = (given: string | undefined, named: string[]): (string | undefined)[] =>
    given === undefined && named.length > 0 ? named : [given];
  const emptyNetwork = { devices: new Map(), defaultRoutes: [] };
  const purposes = each(flags.purpose ?? inputs.podLabels.get(purposeLabel), purposesIn(inputs.resources));
  const sites = each(flags.cluster, clustersIn(inputs.resources)).flatMap((cluster) =>
    purposes.map((purpose) =>
      resolveSite(inputs, { ...siteOptions(flags), cluster, purpose }, emptyNetwork, noSiteMemory, Date.now()),
    ),
  );
  const problems = distinct(
    // With no slice among the resources, those that the settings name may come from a hub.
    sites.flatMap(({ problems: found, slices, ipsec, daemonAdvice }) => [
      ...found,
      ...identityProblems(ipsec.tunnels),
      ...daemonAdvice.filter(({ code }) => code === "slice-unknown" && slices.length > 0),
    ]),
    (problem) => JSON.stringify(problem),
  );
  const errors = problems.filter(({ severity }) => severity === "error").length;
  const result = { ok: !hasErrors(problems), sites: sites.map(summarise), problems };
  return report(result, flags.json, () => [
    ...(inputs.complete ? sites.map(describeSite) : []),
    ...(purposes.length > 1 ? [`A daemon runs only one of these ${purposes.length} purposes. Give it --purpose.`] : []),
    describeProblems(problems),
    `${counted(errors, "error")}, ${counted(problems.length - errors, "warning")}.`,
  ]);
}
