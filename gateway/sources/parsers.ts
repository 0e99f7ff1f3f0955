// From one input file's text to its value. All of this is pure, so it can run in any thread.
import { parseDownwardApi } from "../../cnf/annotations/downward-api.ts";
import { readPodDevices, type PodDevice } from "../../cnf/annotations/pod-devices.ts";
import { parseMwan3Syntax, readMwan3, type Mwan3File } from "../../cnf/uci/mwan3.ts";
import type { Outcome } from "../../native/errors/problem.ts";
import { LastGood } from "../../native/parsing/last-good.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { parseResourceFile } from "../kube/resources.ts";
import { parseSettings, type Settings } from "../settings/settings.ts";
import type { FileText } from "./text-file.ts";

export interface InputValues {
  settings: Settings;
  annotations: PodDevice[];
  labels: Map<string, string>;
  mwan3: Mwan3File;
  resources: Resource[];
}

export type InputKind = keyof InputValues;

export interface ParseJob<Kind extends InputKind = InputKind> {
  kind: Kind;
  text: FileText;
  /** The last good texts, used in place of a bad file or mwan3 section. A resource file uses none. */
  lastGood: ReadonlyMap<string, string>;
}

export interface Parsed<Value> extends Outcome<Value> {
  /** The texts to keep as this file's last good ones. */
  lastGood: ReadonlyMap<string, string>;
}

function parseAnnotations(text: string, file: string): Outcome<PodDevice[]> {
  const { value, problems } = parseDownwardApi(text, file);
  return value ? readPodDevices(value, file) : { problems };
}

function parseLabels(text: string, file: string): Outcome<Map<string, string>> {
  const { value: labels, problems } = parseDownwardApi(text, file);
  return { value: labels && new Map([...labels].map(([key, { value }]) => [key, value])), problems };
}

function parseMwan3(text: FileText, lastGood: LastGood<string>): Outcome<Mwan3File> {
  const sections = lastGood.read("mwan3", text, (version) => parseMwan3Syntax(version, text.file));
  if (!sections.value) return { problems: sections.problems };
  const { value, problems } = readMwan3(sections.value, text.file, lastGood);
  return { value, problems: [...sections.problems, ...problems] };
}

function parseResources({ file, value, problems }: FileText): Outcome<Resource[]> {
  const parsed = value === undefined ? { resources: [], problems } : parseResourceFile(value, file);
  return { value: parsed.resources, problems: parsed.problems };
}

const parsers: { [Kind in InputKind]: (text: FileText, lastGood: LastGood<string>) => Outcome<InputValues[Kind]> } = {
  settings: (text, lastGood) => lastGood.read("settings", text, (version) => parseSettings(version, text.file)),
  annotations: (text, lastGood) =>
    lastGood.read("annotations", text, (version) => parseAnnotations(version, text.file)),
  labels: (text, lastGood) => lastGood.read("labels", text, (version) => parseLabels(version, text.file)),
  mwan3: parseMwan3,
  resources: parseResources,
};

/** Parses one input file. If it is bad, the value is that of its last good text, and the problems say so. */
export function parseInput<Kind extends InputKind>(job: ParseJob<Kind>): Parsed<InputValues[Kind]> {
  const lastGood = new LastGood(job.lastGood);
  const { value, problems } = parsers[job.kind](job.text, lastGood);
  return { value, problems, lastGood: lastGood.kept };
}
