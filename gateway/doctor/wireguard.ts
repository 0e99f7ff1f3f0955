import { kernelHasWireGuard } from "../../native/netlink/wireguard.ts";
import { surveyWireGuard } from "../daemon/prerequisites.ts";
import type { DoctorContext } from "./context.ts";
import { findingsOf, type Finding } from "./finding.ts";

function usesWireGuard({ status, site }: DoctorContext): boolean {
  if (status) return status.gateways.some(({ type }) => type === "Wireguard");
  return site?.paths.some(({ pairing }) => pairing.kind.type === "Wireguard") ?? false;
}

/** Says which WireGuard the site's gateways get, and checks its programs. Other sites must not load the kernel's module. */
export async function checkWireGuard(context: DoctorContext): Promise<Finding[]> {
  if (!context.kernel || !usesWireGuard(context)) return [];
  const { ok, error } = findingsOf("host", "WireGuard");
  const isInKernel = kernelHasWireGuard();
  const programs = await surveyWireGuard(isInKernel);
  const which = isInKernel ? "The kernel has WireGuard" : "The kernel has no WireGuard, so wireguard-go is used";
  const faults = programs.flatMap(({ lack }) => (lack ? error(`${which}, but ${lack.fault}`, lack.remedy) : []));
  const versions = programs.map(({ name, version }) => `${name} ${version ?? ""}`).join(", ");
  return faults.length > 0 ? faults : [ok(`${which}. It has ${versions}.`)];
}
