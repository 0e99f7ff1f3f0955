import type * as z from "zod";
import type { DeviceName } from "../../native/net/device-name.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { salvage } from "../../native/parsing/decode.ts";
import { didYouMean, nearMiss } from "../../native/parsing/near-miss.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { FilterVerdict, UserFirewall } from "../firewall/model.ts";
import { narrow, type Match } from "../match/match.ts";
import type { DeviceFinder } from "./devices.ts";
import { specOf, specsOf, type SdewanReader, type Spec } from "./reader.ts";
import * as schemas from "./schemas.ts";

const zoneSpecs = specsOf<ZoneFields>(["FirewallZone"], schemas.zone);

type ZoneFields = z.infer<typeof schemas.zone> & { salvaged?: true };

/** The two ways that a packet can be a zone's. */
export interface Zone {
  source: Match;
  destination: Match;
  /** False if the zone may be wider than was asked. Nothing is then accepted for being in it. */
  exact: boolean;
}

const anyZone: Zone = { source: {}, destination: {}, exact: true };

export function toVerdict(written: "ACCEPT" | "REJECT" | "DROP"): FilterVerdict {
  return ({ ACCEPT: "accept", REJECT: "reject", DROP: "drop" } as const)[written];
}

/** A policy that cannot be read is taken for the strictest. */
function rescueZone(bad: Resource, former: ZoneFields | undefined): ZoneFields | undefined {
  const spec = specOf(bad);
  const fields = former ? undefined : salvage(schemas.zone, spec, bad.origin);
  if (!fields) return former;
  const written = Object.entries(isMapping(spec) ? spec : {})
    .filter(([, value]) => value)
    .map(([key]) => key);
  const strictest = (key: "input" | "forward" | "output"): ZoneFields[typeof key] =>
    fields[key] ?? (written.some((one) => nearMiss(one, [key])) ? "DROP" : undefined);
  return {
    ...fields,
    input: strictest("input"),
    forward: strictest("forward"),
    output: strictest("output"),
    salvaged: true,
  };
}

export class Zones {
  private readonly zones = new Map<string, Zone>();
  private readonly specs: Spec<ZoneFields>[] = [];

  constructor(
    private readonly reader: SdewanReader,
    finder: DeviceFinder,
    managed: readonly DeviceName[],
  ) {
    const specs = reader.read(zoneSpecs, rescueZone, ({ network }, origin) =>
      network.flatMap((name, index) => finder.faultsOf(name, origin, ["network", index])),
    );
    const zoned = specs.flatMap(({ fields }) => fields.network.map((name) => finder.lookUp(name)));
    for (const spec of specs) {
      const { network, family, subnet, salvaged } = spec.fields;
      if (this.zones.has(spec.name)) {
        reader.report(
          "resource-duplicate",
          spec,
          [],
          `another namespace has a FirewallZone ${spec.name}, which is the one in use. Rename one.`,
        );
        continue;
      }
      const named = network.flatMap((name) => finder.lookUp(name) ?? []);
      // A network that is not known may be a slip for any that is in no zone.
      const isGuessed = named.length < network.length;
      const strays = isGuessed ? managed.filter((device) => !zoned.includes(device)) : [];
      const isAnywhere = network.length === 0 && subnet.length > 0;
      const devices = isAnywhere ? managed : [...named, ...strays];
      if (network.length + subnet.length === 0)
        reader.report("value-invalid", spec, ["network"], "expected the zone's networks, or a subnet.");
      const extras = (["extra_src", "etra_dest", "extra_dest"] as const).filter((key) => spec.fields[key]);
      for (const key of extras) {
        reader.report(
          "field-unsupported",
          spec,
          [key],
          "raw iptables arguments are not supported. The zone's refusals apply without them, and it accepts nothing.",
        );
      }
      for (const key of (["masq_src", "masq_dest"] as const).filter(
        (one) => spec.fields[one].length > 0 && spec.fields.masq === undefined,
      ))
        reader.report("option-unsupported", spec, [key], "it has no effect without masq. Set masq, or remove it.");
      this.specs.push(spec);
      this.zones.set(spec.name, {
        source: { from: devices, orFromTunnel: isAnywhere, family, sources: [subnet] },
        destination: { to: devices, orToTunnel: isAnywhere, family, destinations: [subnet] },
        exact: !salvaged && !isGuessed && extras.length === 0,
      });
    }
  }

  /** `*` is any zone. */
  find(name: string, spec: Spec<unknown>, key: "src" | "dest"): Zone | undefined {
    const zone = name === "*" ? anyZone : this.zones.get(name);
    if (!zone)
      this.reader.report(
        "reference-unknown",
        spec,
        [key],
        `there is no FirewallZone ${name}.${didYouMean(name, [...this.zones.keys()])}`,
      );
    return zone;
  }

  /** What the zones themselves ask for. It follows the rules and the forwardings. */
  addPolicies(firewall: UserFirewall): void {
    for (const { name, origin, fields } of this.specs) {
      const { source, destination, exact } = this.zones.get(name) ?? anyZone;
      const reason = origin.object;
      const policy = (written: ZoneFields["input"], match: Match | undefined): UserFirewall["input"] =>
        written && match && (exact || written !== "ACCEPT") ? [{ match, verdict: toVerdict(written), reason }] : [];
      firewall.inputPolicies.push(...policy(fields.input, source));
      // ACCEPT is for traffic within the zone, and a refusal for all from it that no forwarding lets through.
      firewall.forwardPolicies.push(
        ...policy(fields.forward, fields.forward === "ACCEPT" ? narrow(source, destination) : source),
      );
      firewall.output.push(...policy(fields.output, destination));

      const masqueraded = narrow({ sources: [fields.masq_src], destinations: [fields.masq_dest] }, destination);
      if (fields.masq && masqueraded) firewall.ownMasquerade.push({ match: masqueraded, type: "masquerade", reason });
      if (fields.masq !== undefined) firewall.ownMasquerade.push({ match: destination, type: "none", reason });
      if (fields.masq_allow_invalid || fields.masq === false) firewall.allowInvalid.push(...(destination.to ?? []));
      if (fields.mtu_fix) firewall.clamped.push(source, destination);
    }
  }
}
