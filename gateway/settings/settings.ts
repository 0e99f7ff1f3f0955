import type * as z from "zod";
import { noIntent, type RoutingIntent, type WanOptions } from "../../cnf/intent.ts";
import type { PortOpening } from "../../cnf/model.ts";
import { refusal, type Outcome, type Problem } from "../../native/errors/problem.ts";
import type { Address, Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { decode, maxProblems } from "../../native/parsing/decode.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import { classClashes } from "./classes.ts";
import { haClashes, toHaOptions, type HaOptions } from "./ha.ts";
import type { PathOptions, KeyOptions } from "./paths.ts";
import { toRoutingIntent } from "./routing.ts";
import { settingsSchema } from "./schema.ts";
import { serviceClashes, type DnsOptions } from "./services.ts";
import { translationClashes, type SliceOptions } from "./slices.ts";
import { topologyClashes } from "./topology.ts";

export interface Settings {
  /** Undefined if there is no file, or an empty one. */
  origin?: Origin;
  /** Undefined leaves the choice to the annotations. */
  wans?: WanOptions[];
  lans: DeviceName[];
  /** Devices to open, which would otherwise stay closed because of an earlier role. */
  release: DeviceName[];
  /** Whether a plain host forwards for devices that have no role. Undefined keeps what the host did before. */
  forwardOthers?: boolean;
  slices: ReadonlyMap<string, SliceOptions>;
  paths: PathOptions;
  keys: KeyOptions;
  dns: DnsOptions;
  /** Undefined at a site with one gateway. */
  ha?: HaOptions;
  /** The slices to run. Undefined is all of them. */
  onlySlices?: string[];
  /** The clusters to pair with. Undefined is all of them. */
  peers?: string[];
  /** Whether peers are told of the WANs and the problems. A slice's own option wins. */
  tellPeers: boolean;
  dialOnly: boolean;
  hubOverWans: boolean;
  nameservers: Address[];
  advertise: Address[];
  clusterSubnets: Prefix[];
  allowInput: PortOpening[];
  routing: RoutingIntent;
  /** For the default policy. */
  failback: boolean;
  kernel: z.infer<typeof settingsSchema>["kernel"];
}

const { kernel, paths, keys, dns } = settingsSchema.parse({});

export const defaultSettings: Settings = {
  lans: [],
  release: [],
  slices: new Map(),
  tellPeers: true,
  dialOnly: false,
  hubOverWans: false,
  nameservers: [],
  advertise: [],
  clusterSubnets: [],
  allowInput: [],
  routing: noIntent,
  failback: false,
  paths,
  keys,
  dns,
  kernel,
};

/** Returns a problem for each setting that is valid alone but conflicts with another. */
function contradictions({ wans = [], lans, slices }: Settings, origin: Origin): Problem[] {
  const problems: Problem[] = [];
  const refuse = (path: FieldPath, message: string): unknown =>
    problems.push(problemAt("value-invalid", origin, path, message));
  const isWan = (name: DeviceName | undefined): boolean => wans.some(({ device }) => device === name);

  for (const [index, { device, name = device, track }] of wans.entries()) {
    // A `track` with no targets may apply to the targets of an mwan3 file, whose number is not known here.
    const targets = track?.targets?.length ?? Infinity;
    if ((track?.reliability ?? 0) > targets) {
      refuse(["wans", device, "track", "reliability"], `expected at most the number of targets, ${targets}.`);
    }
    if (wans.slice(0, index).some((other) => (other.name ?? other.device) === name)) {
      refuse(["wans", device, "name"], `another WAN is called ${name}. Give each its own name.`);
    }
  }
  for (const [index, lan] of lans.entries()) {
    if (isWan(lan)) refuse(["lans", index], `${lan} is also under wans. Give it one role.`);
  }
  const attached = new Map<DeviceName, string>();
  for (const [slice, { interface: device, via }] of slices) {
    if (via && !device) refuse(["slices", slice, "via"], "a next hop needs the slice's interface. Set that too.");
    if (!device) continue;
    const path = ["slices", slice, "interface"];
    const other = attached.get(device);
    if (isWan(device)) refuse(path, `${device} is also under wans. Give it one role.`);
    if (other) refuse(path, `${device} is already the interface of slice ${other}. Give each slice its own.`);
    attached.set(device, slice);
  }
  return problems;
}

/**
 * Parses and checks the settings file; `file` is its name, for messages. An empty file gives the defaults. Any error
 * refuses the whole file.
 */
export function parseSettings(text: string, file: string): Outcome<Settings> {
  const { documents, problems: syntax } = parseDocuments(text, file);
  const [first, second] = documents;
  if (syntax.length > 0) return { problems: syntax };
  if (!first) return { value: defaultSettings, problems: [] };
  const subject = { object: `File/${file}` };
  if (second) {
    const message = "expected one document of settings, and this is a second. Join them.";
    return refusal(problemAt("syntax-invalid", { ...subject, locate: second.locate }, [], message));
  }

  const origin = { ...subject, locate: first.locate };
  if (isMapping(first.value)) {
    const engineKey = Object.keys(first.value).find((key) => key.toLowerCase() === "engine");
    const message =
      "unknown key. Remove it, and choose the engine with the flag --engine, SLICEGATE_ENGINE in the daemon's environment, or the chart's value engine.";
    if (engineKey) return refusal(problemAt("key-unknown", origin, [engineKey], message));
  }
  const { value, problems } = decode(settingsSchema, first.value, origin, "refuse");
  if (!value) return { problems };
  const settings: Settings = {
    origin,
    wans: value.wans && Object.entries(value.wans).map(([device, wan]) => ({ ...wan, device: device as DeviceName })),
    lans: value.lans,
    release: value.release,
    forwardOthers: value.forwardOthers,
    slices: new Map(Object.entries(value.slices)),
    paths: value.paths,
    keys: value.keys,
    dns: value.dns,
    ha: value.ha && toHaOptions(value.ha),
    onlySlices: value.onlySlices,
    peers: value.peers,
    tellPeers: value.tellPeers,
    dialOnly: value.dialOnly,
    hubOverWans: value.hubOverWans,
    nameservers: value.nameservers,
    advertise: value.advertise,
    clusterSubnets: value.clusterSubnets,
    allowInput: value.allowInput,
    routing: toRoutingIntent(value, origin),
    failback: value.failback,
    kernel: value.kernel,
  };
  const clashes = [
    ...contradictions(settings, origin),
    ...translationClashes(settings.slices, origin),
    ...haClashes(settings.ha, origin),
    ...serviceClashes(settings.slices, origin),
    ...topologyClashes(settings.slices, origin),
    ...classClashes(settings.slices, settings.routing.addressSets, origin),
  ];
  return clashes.length > 0 ? { problems: clashes.slice(0, maxProblems) } : { value: settings, problems };
}
