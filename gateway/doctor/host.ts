import { accessSync, constants } from "node:fs";
import { tmpdir } from "node:os";
import { reasonOf } from "../../native/errors/failure.ts";
import { requireDaemonsHost, type DoctorContext } from "./context.ts";
import { findingsOf, type Finding } from "./finding.ts";

/** Why the path cannot be written, or undefined if it can. */
export function whyUnwritable(path: string): string | undefined {
  try {
    accessSync(path, constants.W_OK);
    return undefined;
  } catch (error) {
    return reasonOf(error);
  }
}

function checkTemporaryFolder(): Finding[] {
  const reason = whyUnwritable(tmpdir());
  if (reason === undefined) return [];
  const message = `${tmpdir()} cannot be written: ${reason}. OpenVPN's management sockets go there.`;
  return [findingsOf("host").error(message, "Set TMPDIR to a writable folder, such as /dev/shm.")];
}

/** Checks the programs and capabilities that the daemon needs. */
export function checkHost(context: DoctorContext): Finding[] {
  requireDaemonsHost(context);
  const { prerequisites, runsHere } = context;
  const present = prerequisites.flatMap(({ name, version, lack }) => (lack ? [] : [name, version].join(" ").trim()));
  const faults = prerequisites.flatMap(({ name, lack }) => {
    if (!lack) return [];
    const { warning, error } = findingsOf("host", name);
    const commands = lack.command === undefined ? undefined : [lack.command];
    // A running daemon must have had it to start, so only this command's user or PATH lacks it.
    return runsHere
      ? warning(`${lack.fault} The running daemon is not affected, but some checks are.`, lack.remedy, commands)
      : error(lack.fault, lack.remedy, commands);
  });
  return [
    findingsOf("host").ok(`It has ${present.join(", ")}.`),
    ...faults,
    ...(runsHere ? [] : checkTemporaryFolder()),
  ];
}
