// The Secrets that IPsec resources name. Each has a watch of its own, so the account needs no right to any other.
import { secretKeyOf, secretKeys, secretNameOf } from "../../cnf/ipsec/credentials.ts";
import { isIpsec, purposeLabel } from "../../cnf/sdewan/reader.ts";
import { dig } from "../../native/parsing/dig.ts";
import { isDnsLabel, parseDnsName } from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { Selection } from "../kube/collection.ts";
import { kindOf, type KubeObject } from "../kube/objects.ts";

export const ipsecSecretsKey = "ipsec-secrets/";

/** What else the Secret holds must not reach the state directory. */
function trimSecret({ metadata: { name, namespace, uid }, data }: KubeObject): KubeObject {
  const entries = Object.values(secretKeys).map((key) => [key, dig(data, key)] as const);
  return { metadata: { name, namespace, uid }, data: Object.fromEntries(entries) };
}

/** Returns a watch for each Secret that one of the resources names, and that is not among them itself. */
export function ipsecSecretWatches(
  resources: readonly Resource[],
  purpose: string | undefined,
): Map<string, Selection> {
  const watches = resources.filter(isIpsec).flatMap((resource): [string, Selection][] => {
    const { namespace, labels } = resource;
    const name = secretNameOf(resource);
    const isOurs = labels[purposeLabel] !== undefined && labels[purposeLabel] === (purpose ?? labels[purposeLabel]);
    if (!name || !isOurs || parseDnsName(name) !== name || !isDnsLabel(namespace)) return [];
    const secretKey = secretKeyOf(resource);
    if (resources.some(({ key }) => key === secretKey)) return [];
    return [
      [`${ipsecSecretsKey}${namespace}/${name}`, { kind: kindOf("v1", "Secret"), namespace, name, trim: trimSecret }],
    ];
  });
  return new Map(watches.slice(0, limits.ipsecTunnels));
}
