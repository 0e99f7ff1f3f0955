import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { isDnsLabel, parseDnsName } from "../../native/parsing/fields.ts";
import { findServiceAccount } from "../kube/service-account.ts";
import { zones } from "../services/model.ts";
import { readTextFile } from "../sources/text-file.ts";
import type { Answer } from "../status/types.ts";
import { fetchJson } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { report } from "./output.ts";
import { UsageError } from "./usage-error.ts";

interface DnsFlags extends ClientFlags {
  release: string;
  namespace?: string;
  custom?: boolean;
}

const markers = { begin: "# slicegate begins", end: "# slicegate ends" } as const;

/**
 * Returns a shell script that gives CoreDNS a server block for the names. It replaces the block of an earlier run, and
 * changes nothing if a step fails. The block has no cache, so that a dead site leaves the answers at once.
 */
export function corednsScript(
  names: readonly string[],
  { release, namespace = "", custom }: Omit<DnsFlags, keyof ClientFlags>,
): string {
  const block = [
    markers.begin,
    `${names.map((name) => `${name}:53`).join(" ")} {`,
    "    errors",
    "    forward . $address",
    "}",
    markers.end,
  ];
  const [map, key] = custom ? ["coredns-custom", "slicegate.server"] : ["coredns", "Corefile"];
  const kubectl = "kubectl -n kube-system";
  const others = custom
    ? [`${kubectl} get configmap ${map} >/dev/null 2>&1 || ${kubectl} create configmap ${map}`, "others="]
    : [
        `corefile=$(${kubectl} get configmap ${map} -o 'jsonpath={.data.${key}}')`,
        `others=$(printf '%s\\n' "$corefile" | sed '/^${markers.begin}/,/^${markers.end}/d')`,
      ];
  return [
    "(",
    "set -e",
    `address=$(kubectl -n ${namespace} get service ${release}-dns -o 'jsonpath={.spec.clusterIP}')`,
    ...others,
    `patch=$(${kubectl} create configmap ${map} --dry-run=client -o json --from-literal "${key}=$others\n${block.join("\n")}\n")`,
    `${kubectl} patch configmap ${map} --type merge -p "$patch"`,
    ")",
  ].join("\n");
}

/** `slicegate dns`: prints that script for the zones, and for the aliases that the daemon answers now. */
export async function dns(flags: DnsFlags): Promise<number> {
  const account = findServiceAccount();
  const namespace = flags.namespace ?? (account && readTextFile(`${account.folder}/namespace`).value?.trim());
  if (!namespace || !isDnsLabel(namespace)) throw new UsageError("This is no pod. Give --namespace the release's.");
  const { services } = await fetchJson<Answer<"ServiceList">>("/v1/services", "services", flags);
  const aliases = distinct(services.flatMap((service) => service.aliases)).sort();
  // They end up in a shell.
  if (aliases.some((alias) => parseDnsName(alias) !== alias))
    throw new Failure("The daemon lists an alias that is no DNS name.");
  const names = [...zones, ...aliases];
  const script = corednsScript(names, { ...flags, namespace });
  const result: object = { names, script };
  return report(result, flags.json, () => [script]);
}
