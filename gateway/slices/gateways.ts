import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { incremental } from "../../native/collections/incremental.ts";
import { refusal, type Outcome, type Problem, type ProblemCode } from "../../native/errors/problem.ts";
import type { Address, Prefix } from "../../native/net/address.ts";
import { decode } from "../../native/parsing/decode.ts";
import { LastGood } from "../../native/parsing/last-good.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { revocationMarkOf } from "../credentials/revocation.ts";
import type { GatewayContext } from "./gateway-rules.ts";
import type { Gateway, Pairing, Readiness } from "./model.ts";
import { checkDates, readPairing, type CertificateDates } from "./pairing.ts";
import { gatewaySchema } from "./schemas.ts";
import { ofKind, summarizeGateway, type GatewaySummary } from "./summary.ts";

export interface GatewayInputs {
  cluster: string | undefined;
  summaries: readonly GatewaySummary[];
  resources: readonly Resource[];
  /** The subnets of the slices that may run, by name. */
  sliceSubnets: ReadonlyMap<string, Prefix>;
  ownPorts: readonly number[];
  peers?: readonly string[];
  dialOnly: boolean;
  names: ReadonlyMap<string, Address[]>;
  dates: CertificateDates;
}

/** The same without the clock, and with only the resources that the checks read. */
interface CheckInputs extends Omit<GatewayInputs, "resources" | "dates"> {
  /** By key. */
  secrets: ReadonlyMap<string, Resource>;
  /** Each gateway's last good version, with its Secret. */
  previous: ReadonlyMap<string, Resource[]>;
  /** Of the Secrets that have any, current or last good. */
  dateProblems: ReadonlyMap<Resource, Problem[]>;
}

interface ResolvedGateways {
  gateways: Gateway[];
  problems: Problem[];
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

/**
 * Returns the state of a gateway that `peers` or `dialOnly` rules out, and undefined for any other. Such a gateway is
 * not checked further, so nothing that it lacks is reported.
 */
function whyExcluded(
  { peer, role, resource, slice }: GatewaySummary,
  { peers, dialOnly }: Pick<GatewayInputs, "peers" | "dialOnly">,
): { readiness: Readiness; problems: Problem[] } | undefined {
  if (peer === undefined) return undefined;
  if (peers && !peers.includes(peer))
    return { readiness: { state: "disabled", reason: `${peer} is not under peers in the settings` }, problems: [] };
  if (!dialOnly || role !== "Server") return undefined;
  const message =
    `this site is dialOnly, so ${peer} cannot reach it. Of two clusters the one listed first is the server: list the ` +
    `reachable cluster first in slice ${slice}. If neither can be dialled, leave ${peer} out of peers.`;
  const refused = problemAt("server-undialable", resource.origin, ["spec", "gatewayHostType"], message);
  return { readiness: { state: "invalid", reason: refused.message }, problems: [refused] };
}

/**
 * The first summary is of the current resource. The second is of the version that runs, which may be the last good one.
 */
function toGateway(
  { key, resource }: GatewaySummary,
  { slice, role, peer, remoteSubnet }: GatewaySummary,
  readiness: Readiness,
): Gateway {
  return { key, name: resource.name, subject: resource.origin, slice, role, peer, remoteSubnet, readiness };
}

/**
 * Returns the [gateway, Secret] pairs to try, best first, while a gateway or its Secret is refused: the last good
 * gateway with each Secret that it may use. `named` is the Secret that the refused version names.
 */
function fallbacksFor(
  previous: Resource[],
  named: Resource | undefined,
  secrets: ReadonlyMap<string, Resource>,
): Resource[][] {
  const [gateway, held] = previous;
  if (!gateway || !held) return [previous];
  const revokes = ({ body }: Resource): boolean =>
    ![undefined, revocationMarkOf(held.body)].includes(revocationMarkOf(body));
  const latest = secrets.get(held.key) ?? held;
  // A new revocation mark revokes the held keys, even if the Secret that carries it is unusable. Without such a mark
  // `named` is not tried, since the refused version may name it by mistake.
  const usable = [...(named && revokes(named) ? [named] : []), latest, ...(revokes(latest) ? [] : [held])];
  return distinct(usable).map((secret) => [gateway, secret]);
}

function secretKeyOf({ resource, secretName }: GatewaySummary): string {
  return resourceKey({ kind: "Secret", namespace: resource.namespace, name: secretName });
}

const checkGateways = incremental((inputs: CheckInputs): ResolvedGateways & Pick<LastGood<Resource[]>, "kept"> => {
  const { cluster, summaries, secrets, sliceSubnets, ownPorts, dateProblems, peers, dialOnly, names } = inputs;
  const lastGood = new LastGood(inputs.previous);
  const isUnchanged = ({ key, resource }: GatewaySummary): boolean =>
    isDeepStrictEqual(lastGood.previous.get(key)?.[0]?.body, resource.body);
  // Unchanged gateways come first, so in a conflict over a port or a subnet the one that already runs wins.
  const queue = [...summaries.filter(isUnchanged), ...summaries.filter((summary) => !isUnchanged(summary))];

  const admitted: GatewayContext["admitted"][number][] = [];
  const problems: Problem[] = [];
  const gateways = queue.map((current): Gateway => {
    const { key, resource } = current;
    const excluded = whyExcluded(current, { peers, dialOnly });
    if (excluded) {
      problems.push(...excluded.problems);
      return toGateway(current, current, excluded.readiness);
    }
    const secretKey = secretKeyOf(current);
    // KubeSlice's controller changes keys by deleting the Secret and making it again. Use the last good Secret
    // meanwhile, so that edits of the gateway still apply.
    const secret = secrets.get(secretKey) ?? lastGood.previous.get(key)?.find((held) => held.key === secretKey);
    if (secret && !secrets.has(secretKey)) {
      const message = `the Secret ${secret.name} has gone. Its keys stay in use; add it again.`;
      problems.push({
        ...problemAt("secret-missing", resource.origin, ["spec", "gatewayCredentials", "secretName"], message),
        severity: "warning",
      });
    }
    let used = current;
    const interpret = ([gateway = resource, itsSecret]: Resource[]): Outcome<Pairing> => {
      const summary = gateway === resource ? current : summarizeGateway(gateway);
      const sliceSubnet = sliceSubnets.get(summary.slice);
      if (!sliceSubnet) return refuseForSlice(gateway, summary.slice);
      const context = { cluster, sliceSubnet, admitted, ownPorts, names };
      const read = readPairing(gateway, itsSecret, context, (itsSecret && dateProblems.get(itsSecret)) ?? []);
      if (read.value) used = summary;
      return read;
    };
    const version = { value: secret ? [resource, secret] : [resource], problems: [] };
    const outcome = lastGood.read(key, version, interpret, (previous) => fallbacksFor(previous, secret, secrets));
    problems.push(...outcome.problems);
    if (outcome.value) admitted.push({ name: resource.name, slice: used.slice, pairing: outcome.value });
    return toGateway(current, used, readinessOf(outcome));
  });
  return { gateways: gateways.sort((one, other) => (one.key < other.key ? -1 : 1)), problems, kept: lastGood.kept };
});

/**
 * Checks the gateways one by one, and returns each with its readiness, sorted by key. A refused gateway falls back to
 * its last good version, and does not affect the others.
 */
export function resolveGateways(inputs: GatewayInputs, lastGood: LastGood<Resource[]>): ResolvedGateways {
  const { cluster, summaries, resources, sliceSubnets, ownPorts, dates, peers, dialOnly, names } = inputs;
  const secrets = new Map(ofKind(resources, "Secret").map((secret) => [secret.key, secret]));
  const previous = new Map<string, Resource[]>();
  const dateProblems = new Map<Resource, Problem[]>();
  for (const summary of summaries) {
    const version = lastGood.previous.get(summary.key);
    if (version) previous.set(summary.key, version);
    const held = version?.[1];
    for (const secret of new Set([secrets.get(secretKeyOf(summary)), held, held && secrets.get(held.key)])) {
      const found = secret ? checkDates(secret, dates) : [];
      if (secret && found.length > 0) dateProblems.set(secret, found);
    }
  }
  const given = { cluster, summaries, sliceSubnets, ownPorts, peers, dialOnly, names };
  const { gateways, problems, kept } = checkGateways({ ...given, secrets, previous, dateProblems });
  for (const [key, version] of kept) lastGood.kept.set(key, version);
  return { gateways, problems };
}
