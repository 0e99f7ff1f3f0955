import { Command, CommanderError, Option } from "commander";
import * as z from "zod";
import { Failure } from "../../native/errors/failure.ts";
import * as field from "../../native/parsing/fields.ts";
import manifest from "../../package.json" with { type: "json" };
import { dscpClasses } from "../../tc/profile.ts";
import { speedtestLimits } from "../peers/speedtest.ts";
import { apiFlags, checked, controlFlags, flags, inputFlags, runFlag, serviceFlags } from "./flags.ts";
import { UsageError } from "./usage-error.ts";

/** A command's implementation, which returns the exit status. Each is imported only when it runs. */
type Action = (options: never, command: Command) => number | Promise<number>;

const program = new Command("slicegate")
  .description("Multi-WAN failover, KubeSlice gateways and slice QoS in one daemon.")
  .version(manifest.version)
  .exitOverride();

/** `name` may go on with the command's arguments, as in `drain <wan>`. With no description it is not listed. */
function command(name: string, description: string, options: Option[], load: () => Promise<Action>): void {
  const added = program.command(name, { hidden: description === "" }).description(description);
  for (const option of options) added.addOption(option);
  added.action(async () => {
    const action = await load();
    process.exitCode = await action(added.opts<never>(), added);
  });
}

function checkedOption<Value>(
  spec: string,
  description: string,
  schema: z.ZodType<Value>,
  defaultValue?: string,
): Option {
  const option = new Option(spec, description).argParser(checked(schema));
  return defaultValue === undefined ? option : option.default(checked(schema)(defaultValue), defaultValue);
}

function repeated(spec: string, description: string): Option {
  return new Option(spec, description).argParser((text, earlier: string[] | undefined) => [...(earlier ?? []), text]);
}

/** Lets a command that asks the daemon find it through the daemon's own environment. */
function clientFlags(): Option[] {
  return [flags.url(), flags.tokenFile(), flags.json(), flags.listen().hideHelp()];
}

/** The flags of `doctor` and `gather`, which ask the daemon and also read its inputs themselves. */
function doctorFlags(): Option[] {
  const daemons = [...inputFlags(), ...apiFlags(), flags.stateDir(), flags.stateSecret()];
  return [...clientFlags(), ...daemons, flags.healthListen().hideHelp()];
}

command(
  "run",
  "run the gateway",
  [
    ...inputFlags(),
    ...apiFlags(),
    runFlag("--engine <name>", "what carries tunnel packets; builtin is experimental")
      .choices(["openvpn", "builtin"])
      .default("openvpn"),
    flags.stateDir(),
    flags.stateSecret(),
    flags.release(),
    ...serviceFlags(),
    runFlag("--history-dir <dir>", "where the history is kept (default: the state directory)"),
    runFlag("--state-seed <dir>", "that Secret, mounted; it fills a state directory that is empty"),
    flags.listen(),
    flags.healthListen(),
    flags.tokenFile(),
    runFlag("--log-level <level>", "the least level that is logged")
      .choices(["debug", "info", "warn", "error"])
      .default("info"),
  ],
  async () => {
    // Before the daemon is loaded, which alone would grow the heap.
    (await import("./heap.ts")).keepHeapSmall();
    return (await import("./run.ts")).run;
  },
);
command(
  "status",
  "show WANs, gateways, paths, queues, app pods and problems",
  [...clientFlags(), new Option("--watch", "go on showing it, until Ctrl-C")],
  async () => (await import("./status.ts")).status,
);
command(
  "history",
  "list the outages of the last 30 days, and the delay, loss and rate of the last 24 hours",
  [
    new Option("--since <time>", "an age such as 12h, or a time such as 2026-03-01T22:00Z (default: 30d)"),
    new Option("--until <time>", "likewise (default: now)"),
    repeated("--object <name>", "only this WAN, gateway or peer, with its figures over time; once for each"),
    new Option("--points <count>", "the most steps in a series (default: 360, and 25 in a table)"),
    ...clientFlags(),
  ],
  async () => (await import("./history.ts")).history,
);
command(
  "services",
  "list the services that have a name here, with the sites that export each",
  clientFlags(),
  async () => (await import("./services.ts")).services,
);
command(
  "sites",
  "list the peers with their WANs, versions and problems, worst first",
  clientFlags(),
  async () => (await import("./sites.ts")).sites,
);
command(
  "top",
  "show the hosts and ports that use each WAN and slice, by rate",
  [
    new Option("--wan <name>", "only this WAN"),
    new Option("--slice <name>", "only this slice"),
    checkedOption("--limit <rows>", "the most rows of each table", field.wholeNumber(1, 20), "5"),
    ...clientFlags(),
  ],
  async () => (await import("./top.ts")).top,
);
command(
  "speedtest",
  "measure the rate, and the delay under load, on each path to a peer",
  [
    new Option("--peer <name>", "the site at the other end, which must have allowSpeedtest").makeOptionMandatory(),
    new Option("--slice <name>", "needed if the peer is in several"),
    checkedOption(
      "--seconds <count>",
      "the most time for each path and direction",
      field.wholeNumber(2, speedtestLimits.seconds),
      "5",
    ),
    checkedOption(
      "--megabytes <count>",
      "the most data for each",
      field.wholeNumber(1, speedtestLimits.megabytes),
      "250",
    ),
    new Option("--metered", "test metered paths too, without asking"),
    new Option("--no-metered", "skip them, without asking"),
    ...controlFlags(),
  ],
  async () => (await import("./speedtest.ts")).speedtest,
);
command(
  "drain <wan>",
  "move the slices and new connections off a WAN, and wait for its open connections to end",
  [
    new Option("--no-wait", "drain it, say what is still on it, and do not wait"),
    checkedOption(
      "--timeout <seconds>",
      "how long to wait for it to empty; it stays drained after that",
      field.wholeNumber(1, 86_400),
      "600",
    ).conflicts("wait"),
    new Option("--force", "even if it is the last usable WAN"),
    ...controlFlags(),
  ],
  async () => (await import("./drain.ts")).drain,
);
command(
  "handover",
  "at a site with two gateways, make the standby the active one",
  controlFlags(),
  async () => (await import("./handover.ts")).handover,
);
command("undrain <wan>", "use a drained WAN again", controlFlags(), async () => (await import("./drain.ts")).undrain);
command(
  "dns",
  "print the command that makes the cluster's CoreDNS ask the daemon for the slices' names",
  [
    new Option("--custom", "use the ConfigMap coredns-custom, as k3s and AKS need"),
    flags.release().makeOptionMandatory(),
    checkedOption("--namespace <name>", "the release's namespace (default: this pod's)", field.dnsLabel),
    ...clientFlags(),
  ],
  async () => (await import("./dns.ts")).dns,
);
command(
  "doctor",
  "check the host, the API servers, each WAN and each peer, and say what to do about each fault",
  doctorFlags(),
  async () => (await import("./doctor.ts")).doctor,
);
command(
  "gather",
  "write one archive for a bug report, without keys and tokens",
  [
    new Option("--out <file>", "the .tar.gz to write, or - for standard output (default: slicegate-TIME.tar.gz)"),
    ...doctorFlags(),
  ],
  async () => (await import("./gather.ts")).gather,
);
command(
  "check",
  "validate the inputs offline, without root",
  [...inputFlags(), flags.json(), flags.listen().hideHelp(), flags.healthListen().hideHelp()],
  async () => (await import("./check.ts")).check,
);
command(
  "plan",
  "compare the daemon's desired state with the kernel's; with input flags, what a run on those would change",
  [
    ...clientFlags(),
    new Option("--all", "also list what is in sync"),
    checkedOption(
      "--format <text|uci>",
      "uci prints the equivalent OpenWrt network and mwan3 configuration",
      z.enum(["text", "uci"]),
      "text",
    ),
    ...inputFlags(),
    flags.stateDir(),
    flags.healthListen().hideHelp(),
  ],
  async () => (await import("./plan.ts")).plan,
);
command(
  "explain",
  "say which rule, policy, WAN or slice would carry a new connection, and why",
  [
    new Option("--source <address>", "where it comes from").makeOptionMandatory(),
    new Option("--destination <address>", "where it goes").makeOptionMandatory(),
    new Option("--protocol <name>", "tcp, udp, icmp or a number (default: tcp)"),
    new Option("--port <number>", "the destination port (default: 443)"),
    new Option("--source-port <number>", "(default: 50000)"),
    new Option("--dscp <value>", "a number, or a name such as EF (default: 0)"),
    new Option("--interface <device>", "where it arrives (default: by the source's address)"),
    ...clientFlags(),
  ],
  async () => (await import("./explain.ts")).explain,
);
// No flag has a default here: one that is left out keeps what the slice's layout has.
command(
  "pair",
  "write a slice's resources and Secrets for its sites, and later add, remove or renew one",
  [
    checkedOption("--slice <name>", "the slice's name", field.objectName).makeOptionMandatory(),
    new Option("--out <dir>", "holds the slice's layout, and a folder for each site").makeOptionMandatory(),
    repeated(
      "--site <name[=address,…]>",
      "a site of a new slice, and the addresses that others dial it at; once for each",
    ),
    repeated("--add <name[=address,…]>", "add a site; once for each"),
    repeated("--remove <name>", "remove a site, which revokes its keys"),
    repeated("--renew <name|all>", "give a site's pairs new keys"),
    new Option("--revoke", "with --renew or --force: the earlier keys end as soon as a site has the new ones"),
    new Option("--relay <name>", "the site through which the others reach each other"),
    new Option("--no-relay", "have no relay"),
    checkedOption(
      "--block <length>",
      "the size of a new site's part of the subnet, such as 22 (default: 20 while plenty is free, then 24)",
      field.parsedText("a prefix length from 17 to 24", (text) => {
        const length = /^\/?(1[7-9]|2[0-4])$/.exec(text)?.[1];
        return length === undefined ? undefined : Number(length);
      }),
    ),
    checkedOption("--subnet <cidr>", "the slice's private /16 (default: 10.1.0.0/16)", field.ipv4Subnet),
    checkedOption(
      "--max-clusters <count>",
      "how many blocks a new subnet is cut into (default: 16)",
      field.wholeNumber(2, 256),
    ),
    checkedOption(
      "--type <openvpn|wireguard>",
      "the kind of tunnel (default: openvpn)",
      z.enum(["openvpn", "wireguard"]),
    ),
    checkedOption("--protocol <udp|tcp>", "the tunnels' transport (default: udp)", z.enum(["udp", "tcp"])),
    checkedOption(
      "--port <number>",
      "the first server port; each pair takes two (default: from the slice's name)",
      field.wholeNumber(1024, 65534),
    ),
    checkedOption("--ceiling-kbps <rate>", "the most that a site sends (default: 0, unshaped)", field.rateKbps),
    checkedOption("--guaranteed-kbps <rate>", "what a site can always send (default: 0)", field.rateKbps),
    checkedOption("--priority <number>", "0 is first in line for spare rate (default: 1)", field.wholeNumber(0, 7)),
    checkedOption("--dscp <class>", "Default, AF11 to AF43 or EF (default: Default)", z.enum(dscpClasses)),
    checkedOption("--namespace <name>", "the resources' namespace (default: kubeslice-default)", field.objectName),
    checkedOption("--days <count>", "how long new certificates last (default: 825)", field.wholeNumber(1, 36_500)),
    new Option("--force", "with --site, on a slice that exists: add the new sites or, if none is new, renew all keys"),
    flags.json(),
  ],
  async () => (await import("./pair.ts")).pair,
);
command(
  "attachment",
  "print the second network that puts app pods in a slice; from the daemon or, with input flags, from those",
  [
    checkedOption("--slice <name>", "the slice", field.objectName).makeOptionMandatory(),
    checkedOption(
      "--type <bridge|macvlan|ovn>",
      "a bridge on one node, macvlan across several, or a Nodus network",
      z.enum(["bridge", "macvlan", "ovn"]),
      "bridge",
    ),
    checkedOption("--master <device>", "the nodes' device, for macvlan", field.deviceName),
    new Option(
      "--first-block",
      "keep apps to the /24 that upstream's server passes (default: if the daemon has such a server)",
    ),
    new Option("--shared", "for two gateways, of which the active one holds the address"),
    ...clientFlags(),
    ...inputFlags(),
    flags.healthListen().hideHelp(),
  ],
  async () => (await import("./attachment.ts")).attachment,
);
command(
  "guard",
  "close the LANs and slices until the daemon has started; for a host's boot",
  [...inputFlags(), flags.stateDir(), flags.json(), flags.listen().hideHelp(), flags.healthListen().hideHelp()],
  async () => (await import("./guard.ts")).guard,
);
command(
  "cleanup",
  "remove all that slicegate put in the kernel, and restore the sysctls that it changed",
  [flags.config(), flags.stateDir(), flags.json()],
  async () => (await import("./cleanup.ts")).cleanup,
);
command(
  "demo",
  "run two sites in private namespaces and show them at work",
  [new Option("--keep", "leave the sites up to explore, until Ctrl-C")],
  async () => (await import("./demo.ts")).demo,
);
command(
  "completion <bash|zsh|fish>",
  "print the script that completes commands and flags in a shell",
  [],
  async () => (await import("./completion.ts")).completion,
);
command(
  "completion-names <kind>",
  "",
  clientFlags(),
  async () => (await import("./completion-names.ts")).completionNames,
);

// A chart renders a value that is not set as an empty variable.
for (const [name, value] of Object.entries(process.env)) {
  if (name.startsWith("SLICEGATE_") && value === "") Reflect.deleteProperty(process.env, name);
}
// The reader of a pipe, such as `head`, may leave early.
process.stdout.on("error", () => undefined);

function exitWith(error: unknown): never {
  if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : 2);
  if (!(error instanceof Failure)) throw error;
  console.error(error.message.replace(/[^\P{Cc}\n]/gu, " ").replace(/^/gm, "slicegate: "));
  process.exit(error instanceof UsageError ? 2 : 1);
}

/** Node ends when nothing is left to wait for, also if the command has not finished. */
function failUnfinished(): void {
  process.exitCode = 1;
}

// The bundle is a script, which has no top-level await.
process.on("beforeExit", failUnfinished);
program.parseAsync().then(() => process.off("beforeExit", failUnfinished), exitWith);
