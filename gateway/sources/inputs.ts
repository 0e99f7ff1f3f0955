import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { parseDownwardApi } from "../../cnf/annotations/downward-api.ts";
import { readPodDevices, type PodDevice } from "../../cnf/annotations/pod-devices.ts";
import type { RoutingIntent } from "../../cnf/intent.ts";
import { purposeLabel } from "../../cnf/sdewan/reader.ts";
import { parseMwan3Syntax, readMwan3 } from "../../cnf/uci/mwan3.ts";
import type { Claim } from "../../native/values/claim.ts";
import { problemAt } from "../../native/values/origin.ts";
import type { Outcome, Problem } from "../../native/values/problem.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import { resolveClaim } from "../settings/claim.ts";
import { defaultSettings, parseSettings, type Settings } from "../settings/settings.ts";
import { LastGood } from "../../native/values/last-good.ts";
import type { SourceMemory } from "../store/memory.ts";
import { ResourceFolder } from "./resource-folder.ts";
import { readTextFile } from "./text-file.ts";

export const defaultAnnotationsFile = "/tmp/podinfo/annotations";

export interface InputPaths {
  config?: string;
  annotations?: string;
  mwan3?: string;
  resources?: string;
}

export interface Inputs {
  settings: Settings;
  claim: Claim;
  mwan3: RoutingIntent;
  podDevices: PodDevice[];
  /** The pod's own sdewanPurpose label. */
  podPurpose?: string;
  inPod: boolean;
  resources: Resource[];
  problems: Problem[];
  /** False when an input gave nothing to go on. Acting on the rest would tear down what that input had built. */
  complete: boolean;
  /** A resource file is broken and was never read, so what it holds is not known. */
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

function readPodPurpose(annotationsFile: string | undefined): string | undefined {
  const text = annotationsFile && readTextFile(labelsFileBeside(annotationsFile)).value;
  return parseDownwardApi(text ?? "", "labels").value?.get(purposeLabel)?.value;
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

/** Reads the input files. A file that goes bad is replaced by its last good version. */
export class InputFiles {
  private texts: SourceMemory["texts"];
  private readonly folder: ResourceFolder | undefined;

  constructor(
    private readonly paths: InputPaths,
    memory: SourceMemory,
  ) {
    this.texts = memory.texts;
    this.folder = paths.resources === undefined ? undefined : new ResourceFolder(paths.resources, memory.files);
  }

  get memory(): SourceMemory {
    return { texts: this.texts, files: this.folder?.lastGood ?? new Map() };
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
    const folder = this.folder?.read() ?? { value: [], problems: [] };
    const resources = withoutDuplicates(folder.value ?? []);
    this.texts = lastGood.kept;
    return {
      settings: settings.value ?? defaultSettings,
      claim: claim.value,
      mwan3: mwan3.value,
      podDevices: annotations.value ?? [],
      podPurpose: readPodPurpose(annotationsFile),
      inPod: annotationsFile !== undefined || process.env.KUBERNETES_SERVICE_HOST !== undefined,
      resources: resources.value,
      problems: [settings, annotations, sections, mwan3, claim, folder, resources].flatMap(({ problems }) => problems),
      partial: this.folder?.isPartial ?? false,
      complete: [settings, annotations, sections, folder].every(({ value }) => value !== undefined),
    };
  }
}
