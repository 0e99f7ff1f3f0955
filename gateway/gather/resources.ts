import { stringify } from "yaml";
import { openFields, readTunnelFields } from "../../cnf/ipsec/schemas.ts";
import { isIpsec, supportedKinds } from "../../cnf/sdewan/reader.ts";
import { distinct } from "../../native/collections/diff.ts";
import { dig, digText } from "../../native/parsing/dig.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { readOpenVpnProfile } from "../credentials/openvpn-profile.ts";
import { wireGuardRoleOf } from "../credentials/wireguard-profile.ts";
import type { DoctorContext } from "../doctor/context.ts";
import { withheld, type SecretDetector } from "./archive.ts";

/** These kinds' specs are shown. Of any other, only the name is kept. */
const openKinds = ["WorkerSliceGateway", "WorkerSliceConfig", "Network", "ProviderNetwork", ...supportedKinds];
const shownLabels = ["worker-cluster", "remote-cluster", "original-slice-name", "sdewanPurpose"];

/** The inputs' resources, followed by the state directory's. One that both have appears more than once. */
export function knownResources({ inputs, store }: DoctorContext): Resource[] {
  return [
    ...(inputs?.resources ?? []),
    ...store.sources.value.files.values(),
    ...store.site.value.objects.values(),
  ].flat();
}

function describeKeys(secret: Resource): object {
  const role = wireGuardRoleOf(secret);
  if (role) return { summary: { type: "Wireguard", role } };
  const { value } = readOpenVpnProfile(secret);
  if (!value) return {};
  const { commonName, digest, mtu, keyDirection, validFromMs, validUntilMs } = value;
  const validFrom = new Date(validFromMs).toISOString();
  const validUntil = new Date(validUntilMs).toISOString();
  return { summary: { commonName, validFrom, validUntil, digest, mtu, keyDirection } };
}

/** An IPsec resource may hold a key under any name that is mistyped, so only its known, open fields are shown. */
function shownSpec(resource: Resource): unknown {
  const spec = dig(resource.body, "spec");
  if (!isIpsec(resource)) return spec;
  const isRead = readTunnelFields(resource).value !== undefined;
  return isRead ? Object.fromEntries(openFields.map((key) => [key, dig(spec, key)])) : undefined;
}

function describeResource(resource: Resource, holdsSecret: SecretDetector): string {
  const { kind, name, namespace, labels, body } = resource;
  const identity = {
    apiVersion: digText(body, "apiVersion"),
    kind,
    metadata: { name, namespace: namespace || undefined },
  };
  // No other annotation is kept: kubectl's last-applied one repeats the whole object.
  const order = digText(body, "metadata", "annotations", "slicegate/order");
  const metadata = {
    ...identity.metadata,
    labels: Object.fromEntries(Object.entries(labels).filter(([key]) => shownLabels.includes(key))),
    annotations: order && { "slicegate/order": order },
  };
  const shown = openKinds.includes(kind)
    ? { ...identity, metadata, spec: shownSpec(resource) }
    : { ...identity, ...(kind === "Secret" ? describeKeys(resource) : {}) };
  const text = stringify(shown, { aliasDuplicateObjects: false, lineWidth: 0 });
  return holdsSecret(text) ? `# The rest is left out. ${withheld}\n${stringify(identity)}` : text;
}

export function describeResources(context: DoctorContext, holdsSecret: SecretDetector): string | undefined {
  const resources = distinct(knownResources(context), resourceKey).filter(({ kind }) => kind !== "Node");
  return resources.map((resource) => describeResource(resource, holdsSecret)).join("---\n") || undefined;
}
