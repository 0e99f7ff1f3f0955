// CNFService and CNFLocalService: TCP port forwards whose addresses come from host names.
import * as z from "zod";
import { prefixFrom, type Address } from "../../native/net/address.ts";
import * as field from "../../native/parsing/fields.ts";
import { onlyPorts, protocolNumbers, type AddressClause } from "../match/match.ts";
import { termOf } from "../match/terms.ts";
import { emptyNat, ipv4Host, type Derivation, type HostNames, type NatFields } from "./derivation.ts";
import type { DeviceFinder } from "./devices.ts";
import { specsOf, type SdewanReader } from "./reader.ts";

const serviceSpecs = specsOf(
  ["CNFService"],
  // Upstream takes an empty `dport` for every port. That would turn all TCP for the gateway to one Service.
  z.object({ fullname: ipv4Host, port: field.port.optional(), dport: field.port, cidr: z.string().optional() }),
);
const localServiceSpecs = specsOf(
  ["CNFLocalService"],
  z.object({
    localservice: ipv4Host,
    localport: field.port.optional(),
    remoteservice: ipv4Host,
    remoteport: field.port.optional(),
  }),
);

/** Upstream inserts a CNFService's rule second, behind the one for the API server. */
export const serviceIndex = 2;

interface Forward {
  /** The destinations that it takes. Empty for all. */
  addresses: Address[];
  port: number | undefined;
  target: Address;
  targetPort: number | undefined;
  index: number;
}

function clauseOf(addresses: readonly Address[]): AddressClause {
  return addresses.map((address) => termOf(prefixFrom(address)));
}

function natsOf({ addresses, port, target, targetPort, index }: Forward, finder: DeviceFinder): NatFields[] {
  const portsOf = (number: number | undefined): NatFields["dest_port"] => (number ? onlyPorts(number) : undefined);
  const toTarget = { ...emptyNat, proto: [protocolNumbers.tcp], dest_ip: clauseOf([target]) };
  const forward = {
    ...toTarget,
    index,
    src_dip: clauseOf(addresses),
    src_dport: portsOf(port),
    dest_port: portsOf(targetPort),
  };
  // The cluster has no route back to the caller. The CNF masquerades all that it sends there.
  const masquerade: NatFields = {
    ...toTarget,
    target: "MASQUERADE",
    dest: "#default",
    dest_port: portsOf(targetPort ?? port),
  };
  return finder.lookUp("#default") ? [forward, masquerade] : [forward];
}

function portText(port: number | undefined): string | null {
  return port === undefined ? null : String(port);
}

export function readServices(reader: SdewanReader, names: HostNames, finder: DeviceFinder): Derivation[] {
  const owners = new Map<number, string>();
  return reader.read(serviceSpecs).map((spec) => {
    const { fullname, port, dport, cidr } = spec.fields;
    if (cidr !== undefined) {
      const message = "it has no effect, as in the CNF. To limit who may call, add a FirewallRule.";
      reader.report("option-unsupported", spec, ["cidr"], message);
    }
    const owner = owners.get(dport);
    if (owner) reader.report("resource-duplicate", spec, ["dport"], `${owner} already takes this port. Remove one.`);
    else owners.set(dport, spec.origin.object);
    const [target] = owner ? [] : names.addressesOf(fullname, "inside", spec, "fullname");
    return {
      spec,
      nats: target ? natsOf({ addresses: [], port: dport, target, targetPort: port, index: serviceIndex }, finder) : [],
      routes: [],
      unreachable: [],
      status: { sip: target ?? null, port: portText(port), dport: portText(dport) },
    };
  });
}

export function readLocalServices(reader: SdewanReader, names: HostNames, finder: DeviceFinder): Derivation[] {
  return reader.read(localServiceSpecs).map((spec) => {
    const { localservice, localport, remoteservice, remoteport } = spec.fields;
    const [target] = names.addressesOf(localservice, "inside", spec, "localservice");
    const addresses = names.addressesOf(remoteservice, "outside", spec, "remoteservice");
    const forward = { addresses, port: remoteport, targetPort: localport, index: 0 };
    return {
      spec,
      // With no address, the rule would match every destination.
      nats: target && addresses.length > 0 ? natsOf({ ...forward, target }, finder) : [],
      routes: [],
      unreachable: [],
      status: {
        localip: target ?? null,
        localport: portText(localport),
        remoteips: addresses.length > 0 ? addresses : null,
        remoteport: portText(remoteport),
      },
    };
  });
}
