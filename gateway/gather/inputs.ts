// No file is copied. Each is parsed, and what is known to be harmless is written out again, so comments, unknown
// fields and whatever a wrong path leads to stay behind.
import { existsSync } from "node:fs";
import { stringify } from "yaml";
import { parseDownwardApi } from "../../cnf/annotations/downward-api.ts";
import { readPodDevices } from "../../cnf/annotations/pod-devices.ts";
import { parseMwan3Syntax } from "../../cnf/uci/mwan3.ts";
import * as uci from "../../cnf/uci/schemas.ts";
import type { UciSection } from "../../cnf/uci/syntax.ts";
import { Failure } from "../../native/errors/failure.ts";
import type { Outcome } from "../../native/errors/problem.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import { shellWord } from "../../native/process/quoting.ts";
import type { DoctorContext } from "../doctor/context.ts";
import { parseSettings } from "../settings/settings.ts";
import { defaultAnnotationsFile } from "../sources/inputs.ts";
import { readTextFile } from "../sources/text-file.ts";
import type { Parts, SecretDetector } from "./archive.ts";
import { describeResources } from "./resources.ts";

const shownFlags = `config annotations mwan3 resources cluster purpose hubKubeconfig hubCredentials hubNamespace
  kubeconfig stateDir stateSecret tokenFile restPort healthPort`.split(/\s+/);

const uciOptions = new Map(
  Object.entries({
    globals: uci.globals.shape,
    interface: { ...uci.wanInterface.shape, ...uci.networkInterface.shape },
    member: uci.member.shape,
    policy: uci.policy.shape,
    rule: uci.rule.shape,
    ipset: uci.ipset.shape,
    alias: uci.networkInterface.shape,
    route: uci.networkRoute.shape,
    route6: uci.networkRoute.shape,
    "bridge-vlan": uci.bridgeVlan.shape,
  }).map(([type, shape]) => [type, Object.keys(shape)]),
);

function accepted<Value>({ value }: Outcome<Value>): Value {
  if (value === undefined) throw new Failure("It cannot be read or parsed, so nothing tells that it holds no key.");
  return value;
}

function describeSettings(text: string): string {
  // The schema refuses every key that it does not know.
  accepted(parseSettings(text, ""));
  return stringify(parseDocuments(text, "").documents[0]?.value ?? {});
}

/**
 * A UCI section with only its known options. The file may also hold OpenWrt's `network` package, with PPPoE and modem
 * passwords.
 */
function describeSection({ packageName, type, name, options }: UciSection): string[] {
  const known = uciOptions.get(type);
  if (!known) return [];
  const lines = [...options].flatMap(([key, values]) =>
    known.includes(key)
      ? values.map(({ text }) => `\t${values.length > 1 ? "list" : "option"} ${key} ${shellWord(text)}`)
      : [],
  );
  const head = `config ${type}${name.startsWith("@") ? "" : ` ${shellWord(name)}`}`;
  return [[...(packageName ? [`package ${shellWord(packageName)}`] : []), head, ...lines].join("\n")];
}

/** The flags, the inputs and the stored state, each reduced to fields that hold no secret. */
export function inputParts(context: DoctorContext, holdsSecret: SecretDetector): Parts {
  const { flags, store, inputs } = context;
  /** Where no flag names the file, the state directory has the daemon's last good version. */
  const part = (key: string, file: string | undefined, describe: (text: string) => unknown) => () => {
    const text = file === undefined ? store.sources.value.texts.get(key) : accepted(readTextFile(file));
    return text ? describe(text) : undefined;
  };
  const annotations = flags.annotations ?? (existsSync(defaultAnnotationsFile) ? defaultAnnotationsFile : undefined);
  const { identity, allocations, nextHops, members, roles = [] } = store.site.value;
  const hasInputs = inputs !== undefined || store.sources.value.texts.size + store.sources.value.files.size > 0;
  const lacking = new Failure("No flag names any, and the state directory has none. Give the daemon's --state-dir.");
  return {
    ...(hasInputs ? {} : { "inputs/": () => Promise.reject(lacking) }),
    "flags.json": () => Object.fromEntries(Object.entries(flags).filter(([name]) => shownFlags.includes(name))),
    "inputs/settings.yaml": part("settings", flags.config, describeSettings),
    "inputs/mwan3": part("mwan3", flags.mwan3, (text) =>
      accepted(parseMwan3Syntax(text, "")).flatMap(describeSection).join("\n\n"),
    ),
    "inputs/pod-devices.json": part("annotations", annotations, (text) =>
      accepted(readPodDevices(accepted(parseDownwardApi(text, "")), "")),
    ),
    "inputs/resources.yaml": () => describeResources(context, holdsSecret),
    "state.json": () => ({
      identity,
      allocations,
      nextHops: Object.fromEntries(nextHops),
      members,
      roles: Object.fromEntries(roles),
      host: store.host.value,
      failingWans: store.failingWans.value,
      usage: Object.fromEntries(store.usage.value),
      names: Object.fromEntries(store.names.value),
      problems: store.problems,
    }),
  };
}
