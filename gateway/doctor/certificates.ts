import { siteOf, type DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";

const remedy =
  'For files, run "slicegate pair --force" with the first flags, and give each site its own. On a hub, rotate the slice\'s keys.';

function endsOf(context: DoctorContext): { name: string; endMs: number }[] {
  if (context.status)
    return context.status.gateways.flatMap(({ name, certificateExpires: end }) =>
      end ? { name, endMs: Date.parse(end) } : [],
    );
  return siteOf(context).gateways.flatMap(({ name, readiness }) =>
    readiness.state === "ready" ? { name, endMs: readiness.pairing.profile.validUntilMs } : [],
  );
}

/** The planner judges the dates, by `keys.warnDays`. */
export function checkCertificates(context: DoctorContext): Finding[] {
  const faults = (context.status ?? siteOf(context)).problems
    .filter(({ code }) => code === "certificate-expiring" || code === "certificate-unfit")
    .map(({ severity, object, message }) =>
      findingsOf("certificate", object.replace(/^\w+\//, ""))[severity](message, remedy),
    );
  const sound = endsOf(context).filter(({ name }) => !faults.some(({ subject }) => subject === name));
  if (sound.length === 0) return faults;
  const firstEnd = new Date(Math.min(...sound.map(({ endMs }) => endMs))).toISOString().slice(0, 10);
  const message = `${listed(sound.map(({ name }) => name))}: valid until ${firstEnd}${sound.length > 1 ? " or later" : ""}.`;
  return [findingsOf("certificate").ok(message), ...faults];
}
