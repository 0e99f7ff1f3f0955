import { closeSync, fchmodSync, fstatSync, openSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { jsonText } from "../../native/process/quoting.ts";
import type { DoctorContext } from "../doctor/context.ts";
import { runChecks } from "../doctor/run-checks.ts";
import { whyUnwritable } from "../doctor/host.ts";
import { pack, type Parts } from "../gather/archive.ts";
import { hostParts } from "../gather/host.ts";
import { inputParts } from "../gather/inputs.ts";
import { secretDetector } from "../gather/secrets.ts";
import { fetchJson, fetchFromDaemon } from "./client.ts";
import { doctorText } from "./doctor-text.ts";
import { doctorContext, type DoctorFlags } from "./doctor.ts";
import { byteSize, counted } from "./output.ts";
import { statusText } from "./status-text.ts";
import { plain, printable } from "./terminal.ts";
import { UsageError } from "./usage-error.ts";

function daemonParts({ status, statusFailure }: DoctorContext, flags: DoctorFlags): Parts {
  // Do not ask again if the status failed: a hung daemon would cost another timeout.
  if (!status) return { "daemon/": () => Promise.reject(statusFailure ?? new Failure()) };
  return {
    "daemon/status.json": () => status,
    "daemon/status.txt": () => statusText(status, plain),
    "daemon/plan.json": () => fetchJson<{ entries: unknown }>("/v1/plan", "entries", flags),
    "daemon/services.json": () => fetchJson<{ services: unknown }>("/v1/services", "services", flags),
    "daemon/events.json": () => fetchJson<{ events: unknown }>("/v1/events", "events", flags),
    "daemon/history.json": () => fetchJson<{ outages: unknown }>("/v1/history", "outages", flags),
    "daemon/metrics.txt": () =>
      fetchFromDaemon("/metrics", flags, (body) => (/^# TYPE /m.test(body) ? body : undefined)),
  };
}

function writePrivately(file: string, bytes: Uint8Array): void {
  try {
    const descriptor = openSync(file, "w", 0o600);
    // The archive shows a site's addresses and rules, and an existing file of this name may be world-readable.
    if (fstatSync(descriptor).isFile()) fchmodSync(descriptor, 0o600);
    writeFileSync(descriptor, bytes);
    closeSync(descriptor);
  } catch (error) {
    throw new Failure(
      `${file} cannot be written: ${reasonOf(error)}. Give --out another file, or - for standard output.`,
    );
  }
}

function writeOut(bytes: Uint8Array): Promise<void> {
  return new Promise((done, fail) =>
    process.stdout.write(bytes, (error) =>
      error ? fail(new Failure(`Standard output cannot be written: ${reasonOf(error)}.`)) : done(),
    ),
  );
}

/**
 * `slicegate gather`: writes doctor's report, the daemon's answers, the inputs and the kernel's state to one archive,
 * without secrets.
 */
export async function gather(flags: DoctorFlags & { out?: string }): Promise<number> {
  const isPiped = flags.out === "-";
  if (isPiped && process.stdout.isTTY)
    throw new UsageError(
      "--out - writes an archive, and this is a terminal. Redirect it, and give kubectl exec no -t.",
    );
  const name = `slicegate-${new Date().toISOString().replace(/[-:]|\.\d+/g, "")}`;
  const context = await doctorContext(flags);
  const doctorReport = await runChecks(context);
  const holdsSecret = secretDetector(context);
  const parts: Parts = {
    "doctor.txt": () => doctorText(doctorReport, plain),
    "doctor.json": () => doctorReport,
    ...daemonParts(context, flags),
    ...inputParts(context, holdsSecret),
    ...hostParts(context),
  };
  const { bytes, files, leftOut } = await pack(name, parts, holdsSecret);

  // A pod's root file system may be read-only.
  const file = isPiped ? "-" : resolve(flags.out ?? resolve(whyUnwritable(".") ? tmpdir() : ".", `${name}.tar.gz`));
  if (isPiped) await writeOut(bytes);
  else writePrivately(file, bytes);
  const lines = [
    ...leftOut.map((part) => `Left out ${part.name}: ${part.reason}`),
    `Wrote ${counted(files.length, "file")}, ${byteSize(bytes.length)}, to ${isPiped ? "standard output" : file}.`,
    "It has the site's names, addresses and rules, and no keys or tokens. It has no log: add that yourself.",
  ];
  const summary = flags.json
    ? jsonText({ file, bytes: bytes.length, files, leftOut })
    : lines.map(printable).join("\n");
  (isPiped ? console.error : console.log)(summary);
  return 0;
}
