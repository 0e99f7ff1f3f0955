import { expiryMsOf } from "../credentials/profile.ts";
import { siteOf, type DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";

const remedy =
  'For files, run "slicegate pair --renew all", and give each site its own. On a hub, rotate the slice\'s keys.';

function expiriesOf(context: DoctorContext): { name: string; endMs: number }[] {
  if (context.status)
    return context.status.gateways.flatMap(({ name, certificateExpires: end }) =>
      end ? { name, endMs: Date.parse(end) } : [],
    );
  return siteOf(context).gateways.flatMap(({ name, readiness }) => {
    const endMs = readiness.state === "ready" ? expiryMsOf(readiness.pairing.profile) : undefined;
    return endMs === undefined ? [] : { name, endMs };
  });
}

/**
 * Reports the certificate problems that the planner found (see `keys.warnDays`), and when the other certificates
 * expire.
 */
export function checkCertificates(context: DoctorContext): Finding[] {
  const faults = (context.status ?? siteOf(context)).problems
    .filter(({ code }) => code === "certificate-expiring" || code === "certificate-unfit")
    .map(({ severity, object, message }) =>
      findingsOf("certificate", object.replace(/^\w+\//, ""))[severity](message, remedy),
    );
  const valid = expiriesOf(context).filter(({ name }) => !faults.some(({ subject }) => subject === name));
  if (valid.length === 0) return faults;
  const firstExpiry = new Date(Math.min(...valid.map(({ endMs }) => endMs))).toISOString().slice(0, 10);
  const message = `${listed(valid.map(({ name }) => name))}: valid until ${firstExpiry}${valid.length > 1 ? " or later" : ""}.`;
  return [findingsOf("certificate").ok(message), ...faults];
}
