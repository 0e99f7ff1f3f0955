// The parser thread's program. It answers each job with one message.
import { parentPort } from "node:worker_threads";
import { parseMwan3Syntax } from "../../cnf/uci/mwan3.ts";
import type { Origin } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { documentValueOf } from "../../native/parsing/yaml-documents.ts";
import { parseInput, type Parsed, type ParseJob } from "./parsers.ts";
import { pack } from "./thread-transfer.ts";

/** A resource file's value comes as a packet for each resource, so that the main thread can pause between them. */
export type ParseAnswer = Parsed<Uint8Array | Uint8Array[]>;

/** Each section's options, by the name that its origin has. */
function mwan3Sections(text: string): Map<string, unknown> {
  const sections = parseMwan3Syntax(text, "").value ?? [];
  return new Map(
    sections
      .filter(({ packageName }) => packageName === "" || packageName === "mwan3")
      .map(({ type, name, options }) => [
        `mwan3/${type}/${name}`,
        Object.fromEntries([...options].map(([key, values]) => [key, values.map(({ text }) => text)])),
      ]),
  );
}

function answer(job: ParseJob): ParseAnswer {
  const { value, ...rest } = parseInput(job);
  if (value === undefined) return rest;
  if (job.kind === "resources")
    return { ...rest, value: (value as Resource[]).map((resource) => pack(resource, () => resource.body)) };
  const sections = mwan3Sections(rest.lastGood.get("mwan3") ?? "");
  const writtenAt = (origin: Origin): unknown => sections.get(origin.object) ?? documentValueOf(origin);
  return { ...rest, value: pack(value, writtenAt) };
}

parentPort?.on("message", (job: ParseJob) => parentPort?.postMessage(answer(job)));
