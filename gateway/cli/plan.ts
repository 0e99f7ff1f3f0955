import type { Command } from "commander";
import { noIpsecFacts } from "../../cnf/ipsec/model.ts";
import { Failure } from "../../native/errors/failure.ts";
import { reportPlan, reportUci } from "../daemon/dry-run.ts";
import { findEspPlace } from "../daemon/esp-place.ts";
import { listInnerRoutes } from "../daemon/inner-routes.ts";
import { SiteKernel } from "../daemon/kernel.ts";
import { requireKernelAccess } from "../daemon/prerequisites.ts";
import { resolveSite, type Site } from "../site/site.ts";
import { InputFiles } from "../sources/inputs.ts";
import type { PlanEntry, PlanReport } from "../status/types.ts";
import { Store } from "../store/store.ts";
import { fetchJson } from "./client.ts";
import { hasInputFlags, siteOptions, type ClientFlags, type InputFlags } from "./flags.ts";
import { counted, describeProblems, report } from "./output.ts";
import { plain } from "./terminal.ts";

type PlanFlags = ClientFlags & InputFlags & { stateDir: string; all?: boolean; format: "text" | "uci" };

const signs = { keep: " ", add: "+", change: "~", remove: "-" } as const;

function describeEntry({ kind, action, desired, actual }: PlanEntry): string {
  const line = `${signs[action]} ${kind.padEnd(6)} ${desired ?? actual ?? ""}`;
  return action === "change" ? `${line}\n  ${"was".padEnd(6)} ${actual ?? ""}` : line;
}

function resolveHere(flags: PlanFlags): { kernel: SiteKernel; site: Site } {
  const store = new Store(flags.stateDir);
  const inputs = new InputFiles(flags, store.sources.value).read();
  if (!inputs.complete) throw new Failure(inputs.problems.map(({ message }) => message).join("\n"));
  const kernel = new SiteKernel(store.host);
  const ipsec = { ...noIpsecFacts, esp: findEspPlace(inputs, kernel.socket) };
  const network = kernel.network(inputs.settings.ha?.addresses);
  const innerRoutes = ipsec.esp && listInnerRoutes(kernel.socket, network);
  return {
    kernel,
    site: resolveSite(
      inputs,
      {
        ...siteOptions(flags),
        names: store.names.value,
        foreignRules: kernel.foreignRules(inputs.claim),
        ipsec,
        innerRoutes,
      },
      network,
      store.site.value,
      Date.now(),
    ),
  };
}

async function dryRun(flags: PlanFlags): Promise<PlanReport> {
  await requireKernelAccess();
  const { kernel, site } = resolveHere(flags);
  return reportPlan(kernel, site);
}

async function printUci(flags: PlanFlags, givenInputs: boolean): Promise<number> {
  const site = givenInputs ? resolveHere(flags).site : undefined;
  const result = site
    ? { uci: reportUci(site), problems: site.problems }
    : { ...(await fetchJson<{ uci: string }>("/v1/plan?format=uci", "uci", flags)), problems: [] };
  // Problems go to standard error, as standard output is the UCI file.
  if (result.problems.length > 0 && !flags.json) console.error(describeProblems(result.problems, plain));
  return report(result, flags.json, () => [result.uci.trimEnd()]);
}

/** `slicegate plan`: shows the running daemon's plan or, with input flags, a dry run on those inputs. */
export async function plan(flags: PlanFlags, command: Command): Promise<number> {
  const givenInputs = hasInputFlags(command);
  if (flags.format === "uci") return printUci(flags, givenInputs);
  const answer = givenInputs ? await dryRun(flags) : await fetchJson<PlanReport>("/v1/plan", "entries", flags);
  const count = (action: PlanEntry["action"]): number =>
    answer.entries.filter((entry) => entry.action === action).length;
  return report(answer, flags.json, () => [
    answer.entries
      .filter(({ action }) => flags.all ?? action !== "keep")
      .map(describeEntry)
      .join("\n"),
    describeProblems(answer.problems),
    answer.inSync
      ? `The kernel holds what is desired: ${counted(count("keep"), "object")}.${flags.all ? "" : " --all lists them."}`
      : `${count("add")} to add, ${count("change")} to change, ${count("remove")} to remove, ${count("keep")} in sync.`,
  ]);
}
