import { getServers } from "node:dns";
import { isDeepStrictEqual } from "node:util";
import type { PodDevice } from "../../cnf/annotations/pod-devices.ts";
import { noIntent, type RoutingIntent } from "../../cnf/intent.ts";
import type { SelectedPods } from "../../cnf/sdewan/applications.ts";
import { purposeLabel } from "../../cnf/sdewan/reader.ts";
import type { Outcome, Problem } from "../../native/errors/problem.ts";
import { parseAddress, prefixFrom, type Address, type Prefix } from "../../native/net/address.ts";
import type { Claim } from "../../native/net/claim.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { apiKeyPrefix } from "../kube/resources.ts";
import { resolveClaim } from "../settings/claim.ts";
import { withHaFlags } from "../settings/ha.ts";
import { defaultSettings, type Settings } from "../settings/settings.ts";
import type { ExposedServices } from "../slices/endpoints.ts";
import type { SourceMemory } from "../store/memory.ts";
import { exposedServicesIn } from "./exposed-services.ts";
import type { GracePeriod } from "./grace.ts";
import { listResourceFiles, singleFilesOf, unreadableFolder, type InputPaths, type SingleFile } from "./input-paths.ts";
import { parseInput, type InputValues, type Parsed } from "./parsers.ts";
import { ResourceFolder, type ResourceFile } from "./resource-folder.ts";
import { selectedPodsIn } from "./selected-pods.ts";
import type { ResourceSource } from "./source.ts";
import { readTextFile } from "./text-file.ts";

export { defaultAnnotationsFile, labelsFileBeside, type InputPaths } from "./input-paths.ts";

/** All inputs, parsed: the files, and the resources from every source. */
export interface Inputs {
  settings: Settings;
  claim: Claim;
  mwan3: RoutingIntent;
  podDevices: PodDevice[];
  podLabels: ReadonlyMap<string, string>;
  /** Ranges of the cluster itself, which no slice may overlap. */
  clusterNetworks: Prefix[];
  /** A pod's resolvers, which lie in the Service range. */
  clusterResolvers: Address[];
  inPod: boolean;
  exposedServices: ExposedServices;
  selectedPods: SelectedPods;
  resources: Resource[];
  /** The result for the settings, annotations and mwan3 files alone. The two fields below include it. */
  files: { problems: Problem[]; complete: boolean };
  problems: Problem[];
  /**
   * False if an input has neither a usable nor a last good version. Acting on the rest would tear down what that input
   * had built.
   */
  complete: boolean;
  /** A resource file is broken or an API server is unreachable, and there is no earlier version of its resources. */
  partial: boolean;
  /** As `partial`, but only for the sources that can hold slices. */
  slicesUnread: boolean;
  hasHub: boolean;
  /** The daemon has credentials for this cluster's API server, whether or not that answers. */
  hasClusterApi: boolean;
}

/** A single file is left out if no flag names it and it is not there. */
export type ParsedFiles = { [Kind in SingleFile["kind"]]?: Parsed<InputValues[Kind]> } & {
  resources: Outcome<ResourceFile[]>;
};

/**
 * In a pod, returns the API server's Service address. It stands for the Service range, which no object gives before
 * Kubernetes 1.33.
 */
function serviceAddress(): Prefix[] {
  const address = parseAddress(process.env.KUBERNETES_SERVICE_HOST ?? "");
  return address ? [prefixFrom(address)] : [];
}

/** Keeps the first resource of each key. A later one with different content is a problem. */
function withoutDuplicates(resources: readonly Resource[]): Required<Outcome<Resource[]>> {
  const first = new Map<string, Resource>();
  const problems: Problem[] = [];
  for (const resource of resources) {
    const earlier = first.get(resource.key);
    if (!earlier) first.set(resource.key, resource);
    else if (!isDeepStrictEqual(earlier.body, resource.body)) {
      const message = `this object is also at ${earlier.origin.locate([])}, which is the one in use. Remove one.`;
      problems.push(problemAt("resource-duplicate", resource.origin, [], message));
    }
  }
  return { value: [...first.values()], problems };
}

function readResourceFiles(folder: string | undefined): Outcome<ResourceFile[]> {
  if (folder === undefined) return { value: [], problems: [] };
  let files: string[];
  try {
    files = listResourceFiles(folder);
  } catch (error) {
    return unreadableFolder(folder, error);
  }
  const value = files.map((file) => {
    const parsed = parseInput({ kind: "resources", text: readTextFile(file), lastGood: new Map() });
    return { file, resources: parsed.value ?? [], problems: parsed.problems, endsMidLine: false };
  });
  return { value, problems: [] };
}

/** Joins the input files and the other sources. A file that goes bad is replaced by its last good version. */
export class InputFiles {
  lastGoodTexts: SourceMemory["texts"];
  private readonly folder: ResourceFolder | undefined;
  private readonly sources: ResourceSource[];

  constructor(
    private readonly paths: InputPaths,
    memory: SourceMemory,
    servers: readonly ResourceSource[] = [],
  ) {
    this.lastGoodTexts = memory.texts;
    const files = new Map([...memory.files].filter(([key]) => !key.startsWith(apiKeyPrefix)));
    this.folder = paths.resources === undefined ? undefined : new ResourceFolder(files);
    this.sources = this.folder ? [this.folder, ...servers] : [...servers];
  }

  get memory(): SourceMemory {
    return { texts: this.lastGoodTexts, files: new Map(this.sources.flatMap(({ lastGood }) => [...lastGood])) };
  }

  /**
   * Returns the inputs with the API servers' current resources, and the files unchanged. Returns `previous` itself if
   * nothing has changed.
   */
  refresh(previous: Inputs): Inputs {
    const fresh = this.withResources(previous);
    const isSame =
      fresh.resources.length === previous.resources.length &&
      fresh.resources.every((resource, index) => resource === previous.resources[index]) &&
      isDeepStrictEqual(fresh.selectedPods, previous.selectedPods) &&
      isDeepStrictEqual(
        [fresh.problems, fresh.clusterNetworks, fresh.exposedServices, fresh.partial, fresh.slicesUnread],
        [
          previous.problems,
          previous.clusterNetworks,
          previous.exposedServices,
          previous.partial,
          previous.slicesUnread,
        ],
      );
    return isSame ? previous : fresh;
  }

  /** Reads and parses every file now, blocking, and with no grace period. The daemon uses an `InputWatch` instead. */
  read(): Inputs {
    const files: ParsedFiles = { resources: readResourceFiles(this.paths.resources) };
    for (const { kind, file, isOptional } of singleFilesOf(this.paths)) {
      const text = readTextFile(file);
      if (!(isOptional && text.isMissing))
        Object.assign(files, { [kind]: parseInput({ kind, text, lastGood: this.lastGoodTexts }) });
    }
    return this.take(files);
  }

  /**
   * Builds the inputs from these parsed files, and updates the last good versions. A resource that the files no longer
   * have stays for as long as `grace` holds it.
   */
  take({ settings, annotations, labels, mwan3, resources }: ParsedFiles, grace?: GracePeriod): Inputs {
    this.folder?.take(resources, grace);
    this.lastGoodTexts = new Map(
      [settings, annotations, labels, mwan3].flatMap((parsed) => [...(parsed?.lastGood ?? [])]),
    );
    const claim = resolveClaim(settings?.value ?? defaultSettings, mwan3?.value?.markMask);
    // The labels are only a hint of the purpose, so their problems are left out and refuse nothing.
    const files: Outcome<unknown>[] = [settings, annotations, mwan3, claim].filter((file) => file !== undefined);
    const given = settings?.value ?? defaultSettings;
    const ha = withHaFlags(given.ha, this.paths);
    return this.withResources({
      settings: ha === given.ha ? given : { ...given, ha },
      claim: claim.value,
      mwan3: mwan3?.value ?? noIntent,
      podDevices: annotations?.value ?? [],
      podLabels: (annotations && labels?.value) ?? new Map(),
      inPod: annotations !== undefined || process.env.KUBERNETES_SERVICE_HOST !== undefined,
      files: {
        problems: files.flatMap(({ problems }) => problems),
        complete: files.every(({ value }) => value !== undefined),
      },
    });
  }

  private withResources(
    rest: Pick<Inputs, "settings" | "claim" | "mwan3" | "podDevices" | "podLabels" | "inPod" | "files">,
  ): Inputs {
    const scope = {
      purpose: this.paths.purpose ?? rest.podLabels.get(purposeLabel),
      onlySlices: rest.settings.onlySlices,
      hasReach: [...rest.settings.slices.values()].some(({ reach }) => reach.length > 0),
      exposed: [...rest.settings.slices.values()].flatMap(({ expose }) => expose.map(({ to }) => to.host)),
      inPod: rest.inPod,
    };
    const readings: Outcome<Resource[]>[] = [];
    for (const source of this.sources)
      readings.push(source.read({ ...scope, earlier: readings.flatMap(({ value }) => value ?? []) }));
    const resources = withoutDuplicates(readings.flatMap(({ value }) => value ?? []));
    return {
      ...rest,
      resources: resources.value,
      clusterNetworks: [
        ...rest.settings.clusterSubnets,
        ...serviceAddress(),
        ...this.sources.flatMap(({ clusterNetworks }) => clusterNetworks ?? []),
      ],
      exposedServices: new Map(
        this.sources.flatMap(({ kind, lastGood }) => (kind === "folder" ? [] : exposedServicesIn(lastGood))),
      ),
      selectedPods: new Map(
        this.sources.flatMap(({ kind, lastGood }) => (kind === "folder" ? [] : selectedPodsIn(lastGood))),
      ),
      clusterResolvers: serviceAddress().length > 0 ? getServers().flatMap((text) => parseAddress(text) ?? []) : [],
      problems: [rest.files, ...readings, resources].flatMap(({ problems }) => problems),
      partial: this.sources.some(({ isPartial }) => isPartial),
      slicesUnread: this.sources.some(({ kind, isPartial }) => isPartial && kind !== "cluster"),
      hasHub: this.sources.some(({ kind }) => kind === "hub"),
      hasClusterApi: this.sources.some(
        ({ kind, lastGood }) =>
          kind === "cluster" || [...lastGood.keys()].some((key) => key.startsWith(`${apiKeyPrefix}LocalCluster/`)),
      ),
      complete: rest.files.complete && readings.every(({ value }) => value !== undefined),
    };
  }
}
