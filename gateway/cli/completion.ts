// Completion scripts for shells, made from the commands' own definitions.
import type { Command, Option } from "commander";
import { shellWord } from "../../native/process/quoting.ts";
import type { NameKind } from "./completion-names.ts";
import { UsageError } from "./usage-error.ts";

/** What may follow a flag or a command: one of some words, a path, a name to ask for, or text that cannot be guessed. */
type Value = readonly string[] | "file" | "dir" | { names: NameKind } | "text";

interface Flag {
  name: string;
  description: string;
  value?: Value;
}

interface Subcommand {
  name: string;
  description: string;
  flags: Flag[];
  argument?: Value;
}

const namedByFlag: Partial<Record<string, NameKind>> = {
  "--wan": "wan",
  "--peer": "peer",
  "--slice": "slice",
  "--object": "object",
};

/** Goes by the flag, or else by the placeholder's name, such as `file` or `udp|tcp`. */
function valueOf(placeholder: string, flag: string = ""): Value {
  const names = namedByFlag[flag];
  if (names) return { names };
  if (/^\w+(\|\w+)+$/.test(placeholder) && !placeholder.startsWith("name|")) return placeholder.split("|");
  if (placeholder === "file" || placeholder === "dir") return placeholder;
  return placeholder === "device" || placeholder === "wan" ? { names: placeholder } : "text";
}

/** How a shell writes each kind of value. `names` gets the command that prints them. */
type Offers = Record<"file" | "dir" | "text", string> & Record<"words" | "names", (text: string) => string>;

function offerOf(value: Value, offers: Offers): string {
  if (typeof value === "string") return offers[value];
  return "names" in value
    ? offers.names(`slicegate completion-names ${value.names} 2>/dev/null`)
    : offers.words(value.join(" "));
}

function flagOf({ long = "", description, flags, argChoices }: Option): Flag {
  const placeholder = /<(.+)>/.exec(flags)?.[1];
  return {
    name: long,
    description,
    value: argChoices ?? (placeholder === undefined ? undefined : valueOf(placeholder, long)),
  };
}

function subcommandsOf(program: Command): Subcommand[] {
  const listed = program.commands.filter((command) => command.description() !== "");
  return listed.map((command) => {
    const [argument] = command.registeredArguments;
    return {
      name: command.name(),
      description: command.description(),
      flags: command.createHelp().visibleOptions(command).map(flagOf),
      argument: argument && valueOf(argument.name()),
    };
  });
}

function bashScript(commands: readonly Subcommand[]): string[] {
  const offers: Offers = {
    file: "-f",
    dir: "-d",
    text: "-W ''",
    words: (words) => `-W ${shellWord(words)}`,
    names: (command) => `-W "$(${command})"`,
  };
  const offer = (value: Value): string => {
    const asPaths = value === "file" || value === "dir" ? "compopt -o filenames; " : "";
    return `${asPaths}mapfile -t COMPREPLY < <(compgen ${offerOf(value, offers)} -- "$word")`;
  };
  const cases = commands.flatMap(({ name, flags, argument }) => [
    ...flags.flatMap(({ name: flag, value }) => (value ? `${name}:${flag}:*) ${offer(value)} ;;` : [])),
    `${name}:*${argument ? ":-*" : ""}) ${offer(flags.map((flag) => flag.name))} ;;`,
    ...(argument ? [`${name}:*) ${offer(argument)} ;;`] : []),
  ]);
  return [
    "_slicegate() {",
    "  local word=$2 before=$3 command=",
    "  # Bash splits --flag=value into three words.",
    "  [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}",
    "  ((COMP_CWORD > 1)) && command=${COMP_WORDS[1]}",
    '  case "$command:$before:$word" in',
    `    :*) ${offer([...commands.map(({ name }) => name), "--help", "--version"])} ;;`,
    ...cases.map((line) => `    ${line}`),
    "  esac",
    "}",
    "complete -F _slicegate slicegate",
  ];
}

function zshScript(commands: readonly Subcommand[]): string[] {
  const offers: Offers = {
    file: "_files",
    dir: "_files -/",
    text: " ",
    words: (words) => `(${words})`,
    names: (command) => `{compadd -- $(${command})}`,
  };
  const offer = (value: Value): string => `:value:${offerOf(value, offers)}`;
  // With a star, a flag is offered again, as some may be repeated.
  const specOf = ({ name, description, value }: Flag): string =>
    `*${name}${value ? "=" : ""}[${description.replace(/[[\]\\:]/g, "\\$&")}]${value ? offer(value) : ""}`;
  const cases = commands.map(({ name, flags, argument }) => {
    const specs = [...flags.map(specOf), ...(argument ? [`1${offer(argument)}`] : [])];
    return `    ${name}) _arguments ${specs.map(shellWord).join(" ")} ;;`;
  });
  return [
    "#compdef slicegate",
    "_slicegate() {",
    `  local -a names=(${commands.map(({ name, description }) => shellWord(`${name}:${description}`)).join(" ")})`,
    "  if ((CURRENT == 2)); then _describe command names; return; fi",
    "  shift words; ((CURRENT--))",
    "  case $words[1] in",
    ...cases,
    "  esac",
    "}",
    "# As a file in $fpath it is the function itself. Otherwise it is being sourced.",
    'if [[ $funcstack[1] == _slicegate ]]; then _slicegate "$@"; else compdef _slicegate slicegate; fi',
  ];
}

function fishScript(commands: readonly Subcommand[]): string[] {
  const quoted = (text: string): string => `'${text.replace(/['\\]/g, "\\$&")}'`;
  const offers: Offers = {
    file: "-F",
    dir: "-a '(__fish_complete_directories)'",
    text: "",
    words: (words) => `-a ${quoted(words)}`,
    names: (command) => `-a '(${command})'`,
  };
  const offer = (value: Value): string => offerOf(value, offers);
  const lines = commands.flatMap(({ name, description, flags, argument }) => {
    const within = `-n '__slicegate_in ${name}'`;
    return [
      `-n __fish_use_subcommand -a ${name} -d ${quoted(description)}`,
      ...flags.map(({ name: flag, description: help, value }) => {
        const taken = value ? `${value === "file" ? "-r" : "-x"} ${offer(value)}` : "";
        return `${within} -l ${flag.slice(2)} -d ${quoted(help)} ${taken}`.trimEnd();
      }),
      ...(argument ? [`${within} ${offer(argument)}`] : []),
    ];
  });
  return [
    'function __slicegate_in; set -l words (commandline -opc); test "$words[2]" = $argv[1]; end',
    ...["-f", ...lines].map((line) => `complete -c slicegate ${line}`),
  ];
}

/** `slicegate completion`: prints the script for a shell. */
export function completion(_: object, command: Command): number {
  const [name = ""] = command.args;
  const script = new Map(Object.entries({ bash: bashScript, zsh: zshScript, fish: fishScript })).get(
    name.toLowerCase(),
  );
  if (!script) throw new UsageError(`Expected bash, zsh or fish, got "${name}".`);
  console.log(script(subcommandsOf(command.parent ?? command)).join("\n"));
  return 0;
}
