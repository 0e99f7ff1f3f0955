import { Resolver } from "node:dns/promises";
import { findServiceAccount } from "../kube/service-account.ts";
import { zones } from "../services/model.ts";
import type { SliceStatus } from "../status/types.ts";
import type { DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";

function checkSlice({ name, services: { known, exported, unavailable, first } }: SliceStatus): Finding[] {
  const { ok, warning } = findingsOf("names", name);
  if (known === 0) return [];
  if (unavailable === 0)
    return [ok(`All ${known} of its services have a ready endpoint, and this site exports ${exported}.`)];
  const names = first.filter(({ sites }) => !sites.some(({ active }) => active)).map((service) => service.name);
  return [
    warning(
      `${unavailable} of its services have no ready endpoint at a site that can be reached: ${listed(names)}.`,
      "Check the exporters' apps, and the gateways to their sites, which this lists:",
      ["slicegate services"],
    ),
  ];
}

/** Asks this pod's own resolver, as an app would. The step that makes it answer is optional, so its lack is no fault. */
async function checkClusterDns(): Promise<Finding> {
  const { ok, skipped } = findingsOf("names", "cluster DNS");
  const zone = zones[1];
  const texts = await new Resolver({ timeout: 1000, tries: 2 }).resolveTxt(`dns-version.${zone}.`).catch(() => []);
  return texts.length > 0
    ? ok(`It answers for ${zone}.`)
    : skipped(
        `It does not answer for ${zone}, so pods call an import as NAME-slice. "slicegate dns" prints the step that adds it.`,
      );
}

/** Checks that each service can be reached and, in a pod, whether the cluster's DNS has the slices' names. */
export async function checkServices({ status, runsHere }: DoctorContext): Promise<Finding[]> {
  const slices = status?.slices ?? [];
  const imports = runsHere && slices.some(({ services }) => services.first.some(({ clusterIp }) => clusterIp));
  return [...slices.flatMap(checkSlice), ...(imports && findServiceAccount() ? [await checkClusterDns()] : [])];
}
