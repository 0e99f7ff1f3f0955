import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { parseDownwardApi } from "../../cnf/annotations/downward-api.ts";
import { readPodDevices, type PodDevice } from "../../cnf/annotations/pod-devices.ts";
import type { RoutingIntent } from "../../cnf/intent.ts";
import { purposeLabel } from "../../cnf/sdewan/reader.ts";
import { parseMwan3Syntax, readMwan3 } from "../../cnf/uci/mwan3.ts";
import { parseAddress, prefixFrom, type Prefix } from "../../native/values/address.ts";
import type { Claim } from "../../native/values/claim.ts";
import { problemAt } from "../../native/values/origin.ts";
import type { Outcome, Problem } from "../../native/values/problem.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import { resolveClaim } from "../settings/claim.ts";
import { defaultSettings, parseSettings, type Settings } from "../settings/settings.ts";
import { LastGood } from "../../native/values/last-good.ts";
import type { SourceMemory } from "../store/memory.ts";
import { ResourceFolder } from "./resource-folder.ts";
import { apiKeyPrefix, type ResourceSource } from "./source.ts";
import { readTextFile } from "./text-file.ts";

export const defaultAnnotationsFile = "/tmp/podinfo/annotations";

export interface InputPaths {
  config?: string;
  annotations?: string;
  mwan3?: string;
  resources?: string;
  purpose?: string;
}

export interface Inputs {
  settings: Settings;
  claim: Claim;
  mwan3: RoutingIntent;
  podDevices: PodDevice[];
  podLabels: ReadonlyMap<string, string>;
  /** Ranges of the cluster itself, which no slice may overlap. */
  clusterNetworks: Prefix[];
  inPod: boolean;
  resources: Resource[];
  /** How the files but the resources fared. It is part of the two fields below. */
  files: { problems: Problem[]; complete: boolean };
  problems: Problem[];
  /** False when an input gave nothing to go on. Acting on the rest would tear down what that input had built. */
  complete: boolean;
  /** A resource file is broken or an API server away, and what it holds was never known. */
  partial: boolean;
}

function parseAnnotations(text: string, file: string): Outcome<PodDevice[]> {
  const { value, problems } = parseDownwardApi(text, file);
  return value ? readPodDevices(value, file) : { problems };
}

/** A downwardAPI volume with the annotations can hold the labels too. */
export function labelsFileBeside(annotationsFile: string): string {
  return join(dirname(annotationsFile), "labels");
}

function readPodLabels(annotationsFile: string | undefined): Map<string, string> {
  const text = annotationsFile && readTextFile(labelsFileBeside(annotationsFile)).value;
  return new Map([...(parseDownwardApi(text ?? "", "labels").value ?? [])].map(([key, { value }]) => [key, value]));
}

/** In a pod, the API's address stands for the Service range, which no object tells. */
function serviceAddress(): Prefix[] {
  const address = parseAddress(process.env.KUBERNETES_SERVICE_HOST ?? "");
  return address ? [prefixFrom(address)] : [];
}

function withoutDuplicates(resources: readonly Resource[]): Required<Outcome<Resource[]>> {
  const first = new Map<string, Resource>();
  const problems: Problem[] = [];
  for (const resource of resources) {
    const earlier = first.get(resourceKey(resource));
    if (!earlier) first.set(resourceKey(resource), resource);
    else if (!isDeepStrictEqual(earlier.body, resource.body)) {
      const message = `this object is also at ${earlier.origin.locate([])}, which is the one in use. Remove one.`;
      problems.push(problemAt("resource-duplicate", resource.origin, [], message));
    }
  }
  return { value: [...first.values()], problems };
}

/** Reads the input files and the other sources. A file that goes bad is replaced by its last good version. */
export class InputFiles {
  private texts: SourceMemory["texts"];
  private readonly sources: ResourceSource[];

  constructor(
    private readonly paths: InputPaths,
    memory: SourceMemory,
    servers: readonly ResourceSource[] = [],
  ) {
    this.texts = memory.texts;
    const files = new Map([...memory.files].filter(([key]) => !key.startsWith(apiKeyPrefix)));
    this.sources = [...(paths.resources === undefined ? [] : [new ResourceFolder(paths.resources, files)]), ...servers];
  }

  get memory(): SourceMemory {
    return { texts: this.texts, files: new Map(this.sources.flatMap(({ lastGood }) => [...lastGood])) };
  }

  /** The inputs with the sources read again and the other files as they were. The same value if nothing is new. */
  refresh(former: Inputs): Inputs {
    const fresh = this.withResources(former);
    const isSame =
      fresh.resources.length === former.resources.length &&
      fresh.resources.every((resource, index) => resource === former.resources[index]) &&
      isDeepStrictEqual(
        [fresh.problems, fresh.clusterNetworks, fresh.partial],
        [former.problems, former.clusterNetworks, former.partial],
      );
    return isSame ? former : fresh;
  }

  read(): Inputs {
    const lastGood = new LastGood(this.texts);
    const readFile = <Value>(
      key: string,
      file: string | undefined,
      parse: (text: string, file: string) => Outcome<Value>,
      absent: Value,
    ): Outcome<Value> =>
      file === undefined
        ? { value: absent, problems: [] }
        : lastGood.read(key, readTextFile(file), (text) => parse(text, file));

    const annotationsFile =
      this.paths.annotations ?? (existsSync(defaultAnnotationsFile) ? defaultAnnotationsFile : undefined);
    const settings = readFile("settings", this.paths.config, parseSettings, defaultSettings);
    const annotations = readFile("annotations", annotationsFile, parseAnnotations, []);
    const sections = readFile("mwan3", this.paths.mwan3, parseMwan3Syntax, []);
    const mwan3 = readMwan3(sections.value ?? [], this.paths.mwan3 ?? "", lastGood);
    const claim = resolveClaim(settings.value ?? defaultSettings, mwan3.value.markMask);
    this.texts = lastGood.kept;
    const files = [settings, annotations, sections, mwan3, claim];
    return this.withResources({
      settings: settings.value ?? defaultSettings,
      claim: claim.value,
      mwan3: mwan3.value,
      podDevices: annotations.value ?? [],
      podLabels: readPodLabels(annotationsFile),
      inPod: annotationsFile !== undefined || process.env.KUBERNETES_SERVICE_HOST !== undefined,
      files: {
        problems: files.flatMap(({ problems }) => problems),
        complete: files.every(({ value }) => value !== undefined),
      },
    });
  }

  private withResources(
    rest: Omit<Inputs, "resources" | "clusterNetworks" | "problems" | "complete" | "partial">,
  ): Inputs {
    const scope = {
      purpose: this.paths.purpose ?? rest.podLabels.get(purposeLabel),
      onlySlices: rest.settings.onlySlices,
      hasReach: [...rest.settings.slices.values()].some(({ reach }) => reach.length > 0),
    };
    const readings = this.sources.map((source) => source.read(scope));
    const resources = withoutDuplicates(readings.flatMap(({ value }) => value ?? []));
    return {
      ...rest,
      resources: resources.value,
      clusterNetworks: [
        ...rest.settings.clusterSubnets,
        ...serviceAddress(),
        ...this.sources.flatMap(({ clusterNetworks }) => clusterNetworks ?? []),
      ],
      problems: [rest.files, ...readings, resources].flatMap(({ problems }) => problems),
      partial: this.sources.some(({ isPartial }) => isPartial),
      complete: rest.files.complete && readings.every(({ value }) => value !== undefined),
    };
  }
}
