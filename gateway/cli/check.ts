import { distinct } from "../../native/values/diff.ts";
import { hasErrors } from "../../native/values/problem.ts";
import { resolveSite } from "../site/site.ts";
import { clustersIn } from "../slices/outline.ts";
import { InputFiles } from "../sources/inputs.ts";
import { noSiteMemory, noSourceMemory } from "../store/memory.ts";
import { siteOptions, type InputFlags } from "./flags.ts";
import { counted, describeProblems, report } from "./output.ts";
import { UsageError } from "./usage-error.ts";

/** Reads the inputs as `run` would, with the annotations' addresses standing in for the devices. */
export function check(flags: InputFlags & { json?: boolean }): number {
  const inputs = new InputFiles(flags, noSourceMemory).read();
  if (
    (flags.config ?? flags.annotations ?? flags.resources) === undefined &&
    inputs.podDevices.length + inputs.problems.length === 0
  ) {
    throw new UsageError("There is nothing to check. Give --config, --annotations or --resources.");
  }
  const named = flags.cluster === undefined ? clustersIn(inputs.resources) : [flags.cluster];
  const nowhere = { devices: new Map(), defaultRoutes: [] };
  const sites = (named.length > 0 ? named : [undefined]).map((cluster) =>
    resolveSite(inputs, { ...siteOptions(flags), cluster }, nowhere, noSiteMemory, Date.now()),
  );
  const problems = distinct(
    sites.flatMap((site) => site.problems),
    (problem) => JSON.stringify(problem),
  );
  const found = sites.map(({ cluster, roles, wans, slices, gateways }) => ({
    cluster,
    wans: wans.map(({ name, device, nextHop, metric, weight, uploadKbps, tracking }) => ({
      name,
      device,
      nextHop,
      metric,
      weight,
      uploadKbps,
      targets: tracking.targets,
    })),
    lans: roles.lans,
    slices: slices.map(({ name, subnet, attachment, qos }) => ({ name, subnet, interface: attachment, qos })),
    gateways: gateways.map(({ name, role, readiness }) => ({ name, role, state: readiness.state })),
  }));

  const list = (noun: string, items: string[]): string => `  ${noun}: ${items.join(", ") || "none"}`;
  const errors = problems.filter(({ severity }) => severity === "error").length;
  const result = { ok: !hasErrors(problems), sites: found, problems };
  return report(result, flags.json, () => [
    ...(inputs.complete ? found : []).map(({ cluster, wans, lans, slices, gateways }) =>
      [
        cluster ? `Cluster ${cluster}` : "This site",
        list(
          "WANs",
          wans.map(({ name, nextHop }) => (nextHop ? `${name} via ${nextHop}` : name)),
        ),
        list("LANs", lans),
        list(
          "slices",
          slices.map((slice) => (slice.interface ? `${slice.name} on ${slice.interface}` : slice.name)),
        ),
        list(
          "gateways",
          gateways.map(({ name, state }) => `${name} (${state})`),
        ),
      ].join("\n"),
    ),
    describeProblems(problems),
    `${counted(errors, "error")}, ${counted(problems.length - errors, "warning")}.`,
  ]);
}
