import { InvalidArgumentError, Option, type Command } from "commander";
import * as z from "zod";
import { decode } from "../../native/parsing/decode.ts";
import * as field from "../../native/parsing/fields.ts";
import { parseListenAddress, type ListenAddress } from "../api/listen-address.ts";
import { haAddressesFlag } from "../settings/ha.ts";
import type { SiteOptions } from "../site/site.ts";
import type { InputPaths } from "../sources/inputs.ts";

export interface InputFlags extends InputPaths {
  cluster?: string;
  purpose?: string;
  release?: string;
  listen: ListenAddress;
  healthListen: ListenAddress;
}

export interface ClientFlags {
  url?: string;
  listen: ListenAddress;
  tokenFile?: string;
  json?: boolean;
}

export function siteOptions({ cluster, purpose, release, listen, healthListen }: InputFlags): SiteOptions {
  return { cluster, purpose, release, restPort: listen.port, healthPort: healthListen.port };
}

/**
 * A parser for a flag, which validates it by the same schema as in a file. The parser throws commander's
 * InvalidArgumentError.
 */
export function checked<Value>(schema: z.ZodType<Value>): (text: string) => Value {
  return (text) => {
    const { value, problems } = decode(schema, text, { object: "", locate: () => "" }, "refuse");
    if (value === undefined) throw new InvalidArgumentError(problems[0]?.message.replace(/^e/, "E") ?? "");
    return value;
  };
}

/** A flag of `run`, which is also SLICEGATE_<FLAG> in the environment. */
export function runFlag(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`SLICEGATE_${option.name().toUpperCase().replaceAll("-", "_")}`);
}

const listenAddress = checked(
  field.parsedText("HOST:PORT with an IP address or no host, such as 127.0.0.1:8700", parseListenAddress),
);

function listenFlag(flags: string, description: string, defaultValue: string): Option {
  return runFlag(flags, description).argParser(listenAddress).default(listenAddress(defaultValue), defaultValue);
}

export const defaultStateDir = "/var/lib/slicegate";

export const flags = {
  config: (): Option => runFlag("--config <file>", "settings, YAML"),
  annotations: (): Option =>
    runFlag("--annotations <file>", "the pod's Downward API annotations (default: /tmp/podinfo/annotations, if there)"),
  mwan3: (): Option => runFlag("--mwan3 <file>", "an /etc/config/mwan3 file"),
  purpose: (): Option =>
    runFlag("--purpose <label>", "the sdewanPurpose label of our SDEWAN resources (default: the pod's own)"),
  resources: (): Option => runFlag("--resources <dir>", "custom resources and Secrets, as YAML or JSON files"),
  cluster: (): Option =>
    runFlag("--cluster <name>", "this cluster; needed when the resources are for several").argParser(
      checked(field.objectName),
    ),
  haKeyFile: (): Option => runFlag("--ha-key-file <file>", "the setting ha.keyFile, for a site with two gateways"),
  haAddresses: (): Option =>
    runFlag("--ha-addresses <device=address,…>", "the setting ha.addresses").argParser(checked(haAddressesFlag)),
  stateDir: (): Option => runFlag("--state-dir <dir>", "last good inputs and keys").default(defaultStateDir),
  stateSecret: (): Option =>
    runFlag("--state-secret <name>", "a Secret in the pod's namespace to keep a copy of the state in").argParser(
      checked(field.objectName),
    ),
  release: (): Option =>
    runFlag("--release <name>", "the chart's Deployment, whose Service NAME-dns leads to this pod").argParser(
      checked(field.objectName),
    ),
  listen: (): Option =>
    listenFlag("--listen <host:port>", "diagnostics; off loopback it needs --token-file", "127.0.0.1:8700"),
  healthListen: (): Option => listenFlag("--health-listen <host:port>", "only /healthz, /readyz and /metrics", ":8701"),
  tokenFile: (): Option => runFlag("--token-file <file>", "the bearer token of the diagnostics API"),
  url: (): Option => new Option("--url <url>", "the daemon's diagnostics (default: http://127.0.0.1:8700)"),
  json: (): Option => new Option("--json", "print JSON"),
};

export function inputFlags(): Option[] {
  const files = [flags.config(), flags.annotations(), flags.mwan3(), flags.resources()];
  return [...files, flags.cluster(), flags.purpose(), flags.haKeyFile(), flags.haAddresses()];
}

/** The flags of a command that acts through the control socket. The hidden ones let it ask REST where that is. */
export function controlFlags(): Option[] {
  const stateDir = runFlag("--state-dir <dir>", "the daemon's, which holds its control socket (default: ask it)");
  return [stateDir, flags.json(), flags.listen().hideHelp(), flags.tokenFile().hideHelp()];
}

export function apiFlags(): Option[] {
  return [
    runFlag("--hub-kubeconfig <file>", "the KubeSlice hub").conflicts("hubCredentials"),
    runFlag("--hub-credentials <dir>", "the same, from a mounted kubeslice-hub Secret"),
    runFlag("--hub-namespace <name>", "the project's namespace there (default: the credentials')").argParser(
      checked(field.objectName),
    ),
    runFlag(
      "--kubeconfig <file>",
      "this cluster's API: app pods, SDEWAN resources, Services (default: in-cluster, if so)",
    ),
  ];
}

const qualifiedName = /^([a-z\d]([a-z\d.-]{0,251}[a-z\d])?\/)?[a-z\d]([\w.-]{0,61}[a-z\d])?$/i;
const annotations = z.record(z.string().regex(qualifiedName), z.string());

function parseAnnotations(text: string): Record<string, string> | undefined {
  try {
    return annotations.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

/** For the Services that the daemon keeps for a hub's gateways. */
export function serviceFlags(): Option[] {
  return [
    runFlag("--service-annotations <json>", "annotations for the tunnels' Services").argParser(
      checked(
        field.parsedText(
          'annotations as JSON, with text values, such as {"example.com/pool":"edge"}',
          parseAnnotations,
        ),
      ),
    ),
    runFlag("--load-balancer-class <name>", "the class of those that are load balancers").argParser(
      checked(field.parsedText("a class such as service.k8s.aws/nlb", (text) => qualifiedName.exec(text)?.[0])),
    ),
  ];
}

/**
 * Whether an input is named on the command line. The environment does not count: in the daemon's pod it names the
 * inputs, and the user still means the running daemon.
 */
export function hasInputFlags(command: Command): boolean {
  return inputFlags().some((option) => command.getOptionValueSource(option.attributeName()) === "cli");
}
