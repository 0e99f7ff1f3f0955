import { isDeepStrictEqual } from "node:util";
import { decode } from "../../native/values/decode.ts";
import type { Prefix } from "../../native/values/address.ts";
import { problemAt } from "../../native/values/origin.ts";
import { refusal, type Outcome, type Problem, type ProblemCode } from "../../native/values/problem.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import type { LastGood } from "../../native/values/last-good.ts";
import type { GatewayContext } from "./gateway-rules.ts";
import type { Gateway, Pairing, Readiness } from "./model.ts";
import { ofKind, outlineGateway, type GatewayOutline } from "./outline.ts";
import { readPairing, type CertificateDates } from "./pairing.ts";
import { gatewaySchema } from "./schemas.ts";

export interface GatewayInputs {
  cluster: string | undefined;
  outlines: readonly GatewayOutline[];
  resources: readonly Resource[];
  /** Of the slices that may run. */
  sliceSubnets: ReadonlyMap<string, Prefix>;
  ownPorts: readonly number[];
  dates: CertificateDates;
}

const waitingCodes: ProblemCode[] = ["secret-missing", "gateway-pending"];

function readinessOf({ value, problems }: Outcome<Pairing>): Readiness {
  if (value) return { state: "ready", pairing: value };
  const fault = problems.find(({ code, severity }) => severity === "error" && !waitingCodes.includes(code));
  const cause = fault ?? problems.at(-1);
  return { state: fault ? "invalid" : "pending", reason: cause?.message ?? "" };
}

function refuseForSlice({ body, origin }: Resource, slice: string): Outcome<never> {
  const { value, problems } = decode(gatewaySchema, body, origin, "warn");
  const message = `slice ${slice} cannot run; its own problem says why.`;
  return value ? refusal(problemAt("subnet-refused", origin, ["spec", "sliceName"], message)) : { problems };
}

/** Admits the gateways one by one. One that is refused leaves the others alone. */
export function resolveGateways(
  { cluster, outlines, resources, sliceSubnets, ownPorts, dates }: GatewayInputs,
  lastGood: LastGood<Resource[]>,
): { gateways: Gateway[]; problems: Problem[] } {
  const secrets = new Map(ofKind(resources, "Secret").map((secret) => [resourceKey(secret), secret]));
  const isUnchanged = ({ key, resource }: GatewayOutline): boolean =>
    isDeepStrictEqual(lastGood.former.get(key)?.[0]?.body, resource.body);
  // In a quarrel over a port or a subnet, the gateway that already runs wins.
  const queue = [...outlines.filter(isUnchanged), ...outlines.filter((outline) => !isUnchanged(outline))];

  const admitted: GatewayContext["admitted"][number][] = [];
  const problems: Problem[] = [];
  const gateways = queue.map((current): Gateway => {
    const { key, resource } = current;
    const secretKey = resourceKey({ kind: "Secret", namespace: resource.namespace, name: current.secretName });
    // The controller changes keys by deleting the Secret and making it again. Edits of the gateway apply meanwhile.
    const secret = secrets.get(secretKey) ?? lastGood.former.get(key)?.find((held) => resourceKey(held) === secretKey);
    if (secret && !secrets.has(secretKey)) {
      const message = `the Secret ${secret.name} has gone. Its keys stay in use; add it again.`;
      problems.push({
        ...problemAt("secret-missing", resource.origin, ["spec", "gatewayCredentials", "secretName"], message),
        severity: "warning",
      });
    }
    let used = current;
    const outcome = lastGood.read(key, { value: secret ? [resource, secret] : [resource], problems: [] }, (version) => {
      const [gateway = resource, itsSecret] = version;
      const outline = gateway === resource ? current : outlineGateway(gateway);
      const sliceSubnet = sliceSubnets.get(outline.slice);
      if (!sliceSubnet) return refuseForSlice(gateway, outline.slice);
      const read = readPairing(gateway, itsSecret, { cluster, sliceSubnet, admitted, ownPorts }, dates);
      if (read.value) used = outline;
      return read;
    });
    problems.push(...outcome.problems);
    const { slice, role, peer } = used;
    if (outcome.value) admitted.push({ name: resource.name, slice, pairing: outcome.value });
    return { key, name: resource.name, subject: resource.origin, slice, role, peer, readiness: readinessOf(outcome) };
  });
  return { gateways: gateways.sort((one, other) => (one.key < other.key ? -1 : 1)), problems };
}
