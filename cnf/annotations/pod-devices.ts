import type * as z from "zod";
import { messageOf } from "../../native/errors/failure.ts";
import { hasErrors, type Outcome, type Problem, type ProblemCode } from "../../native/errors/problem.ts";
import { contains, hostOf, type Address } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { decode } from "../../native/parsing/decode.ts";
import { excessOf, grouped } from "../../native/parsing/extent.ts";
import { limits } from "../../native/parsing/limits.ts";
import { nearMiss } from "../../native/parsing/near-miss.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import { tooLongAnnotation, type Annotation } from "./downward-api.ts";
import * as schemas from "./schemas.ts";

/** A device that the pod's annotations list, beside its cluster network. */
export interface PodDevice {
  name: DeviceName;
  network?: string;
  /** What the annotations say it has. The live device is the truth. */
  addresses: Address[];
  /** Best first. */
  nextHops: Address[];
  defaultGateway: boolean;
}

const keys = {
  nfn: "k8s.plugin.opnfv.org/nfn-network",
  ovn: "k8s.plugin.opnfv.org/ovnInterfaces",
  networks: "k8s.v1.cni.cncf.io/networks",
  status: "k8s.v1.cni.cncf.io/network-status",
  oldStatus: "k8s.v1.cni.cncf.io/networks-status",
} as const;

const tooManyDevices = `an annotation may list at most ${grouped(limits.devices)} devices. Remove some.`;

/** The devices are the whole annotation, or a list at its top. */
function listsTooMany(input: unknown): boolean {
  const lists = isMapping(input) ? Object.values(input) : [input];
  return lists.some((list) => Array.isArray(list) && list.length > limits.devices);
}

class AnnotationReader {
  readonly problems: Problem[] = [];

  constructor(
    private readonly annotations: ReadonlyMap<string, Annotation>,
    private readonly file: string,
  ) {}

  origin(key: string): Origin {
    return { object: `Annotation/${key}`, locate: () => `${this.file}:${this.annotations.get(key)?.line ?? 1}` };
  }

  read<Value>(key: string, schema: z.ZodType<Value>): Value | undefined {
    const text = this.annotations.get(key)?.value.trim();
    if (!text) return undefined;
    const refuse = (code: ProblemCode, message: string): Value | undefined =>
      void this.problems.push(problemAt(code, this.origin(key), [], message));
    if (text.length > limits.annotationBytes) return refuse("limit-exceeded", tooLongAnnotation);
    let input: unknown;
    try {
      input = key === keys.networks && !/[[{"]/.test(text) ? schemas.expandMultusList(text) : JSON.parse(text);
    } catch (error) {
      return refuse("syntax-invalid", `expected JSON: ${messageOf(error)}. Mend the annotation in the pod's template.`);
    }
    const excess = excessOf(input) ?? (listsTooMany(input) ? tooManyDevices : undefined);
    if (excess) return refuse("limit-exceeded", excess);
    const { value, problems } = decode(schema, input, this.origin(key), "warn");
    this.problems.push(...problems);
    return value;
  }

  warnOfMisspeltKeys(): void {
    const known: string[] = Object.values(keys);
    for (const key of this.annotations.keys()) {
      const meant = known.includes(key) ? undefined : nearMiss(key, known);
      const message = `unknown annotation, ignored. Did you mean "${meant ?? ""}"?`;
      if (meant) this.problems.push(problemAt("key-unknown", this.origin(key), [], message, "warning"));
    }
  }
}

function withoutNamespace(name: string): string | undefined {
  return name.split("/").at(-1) || undefined;
}

function nodusDevices(reader: AnnotationReader): PodDevice[] {
  const entries = reader.read(keys.nfn, schemas.nfnNetwork)?.interface ?? [];
  const defaultEntry = entries.find(({ defaultGateway }) => defaultGateway);
  const requested = entries.flatMap((entry, index): PodDevice[] => {
    const name = entry.interface;
    if (!name || entry.name === schemas.defaultOvnNetwork) return [];
    if (entries.findIndex((other) => other.interface === name) < index) {
      const path = ["interface", index, "interface"];
      reader.problems.push(problemAt("value-invalid", reader.origin(keys.nfn), path, `${name} is listed twice.`));
    }
    const nextHops = [...entry.gwipaddress, ...entry.gateway];
    return [
      { name, network: entry.name, addresses: entry.ipAddress, nextHops, defaultGateway: entry === defaultEntry },
    ];
  });
  const clusterDevice = entries.find(({ name }) => name === schemas.defaultOvnNetwork)?.interface;
  const made = (reader.read(keys.ovn, schemas.ovnInterfaces) ?? []).flatMap((entry): PodDevice[] => {
    if (entry.interface === "*" || entry.interface === clusterDevice) return [];
    // Unless a gateway was asked for, Nodus writes the node's port on another network here.
    const nextHops = entry.gateway_ip.filter((hop) => entry.ip_address.some((prefix) => contains(prefix, hop)));
    return [{ name: entry.interface, addresses: entry.ip_address.map(hostOf), nextHops, defaultGateway: false }];
  });
  return [...requested, ...made];
}

function multusDevices(reader: AnnotationReader): PodDevice[] {
  const requested = (reader.read(keys.networks, schemas.multusNetworks) ?? []).map((entry, index): PodDevice => ({
    name: entry.interface ?? entry.interfaceRequest ?? (`net${index + 1}` as DeviceName),
    network: withoutNamespace(entry.name),
    addresses: entry.ips,
    nextHops: [...entry["next-hop"], ...entry["default-route"]],
    defaultGateway: entry["default-route"].length > 0,
  }));
  const status = reader.read(keys.status, schemas.multusStatus) ?? reader.read(keys.oldStatus, schemas.multusStatus);
  const made = (status ?? []).flatMap((entry): PodDevice[] => {
    if (!entry.interface || entry.default || entry.interface === "eth0") return [];
    const nextHops = [...entry.gateway, ...entry["default-route"]];
    const network = withoutNamespace(entry.name);
    return [{ name: entry.interface, network, addresses: entry.ips, nextHops, defaultGateway: false }];
  });
  return [...requested, ...made];
}

/** The Multus attachments that stand for Nodus itself. They make its devices and have none of their own. */
const nodusAttachments = ["ovn-networkobj", "ovn4nfv-k8s-plugin"];

/** The chart's attachment that turns forwarding off asks for this device, and makes none. */
const noDevice = "slicegate0";

/** Joins what the annotations say of each device, in the order that they first name them. */
export function readPodDevices(annotations: ReadonlyMap<string, Annotation>, file: string): Outcome<PodDevice[]> {
  const reader = new AnnotationReader(annotations, file);
  reader.warnOfMisspeltKeys();
  const nodus = nodusDevices(reader);
  const multus = multusDevices(reader).filter(
    ({ name, network = "" }) =>
      name !== noDevice && (!nodusAttachments.includes(network) || nodus.some((known) => known.name === name)),
  );
  if (hasErrors(reader.problems)) return { problems: reader.problems };

  const devices = new Map<DeviceName, PodDevice>();
  for (const mention of [...nodus, ...multus]) {
    const earlier = devices.get(mention.name) ?? mention;
    devices.set(mention.name, {
      name: mention.name,
      network: earlier.network ?? mention.network,
      addresses: earlier.addresses.length > 0 ? earlier.addresses : mention.addresses,
      nextHops: [...new Set([...earlier.nextHops, ...mention.nextHops])],
      defaultGateway: earlier.defaultGateway || mention.defaultGateway,
    });
  }
  return { value: [...devices.values()], problems: reader.problems };
}
