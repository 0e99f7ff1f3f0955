import { getSystemErrorMap } from "node:util";

/** An expected way for a command to fail. Its message says all that the user needs, so no stack is shown. */
export class Failure extends Error {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Returns the error's errno as a positive number, or 0 if it has none. Node's are negative, and the addon's positive.
 */
export function errnoOf(error: unknown): number {
  return error instanceof Error && "errno" in error && typeof error.errno === "number" ? Math.abs(error.errno) : 0;
}

/** Cached, because Node builds the map again for each call. */
let systemErrors: ReturnType<typeof getSystemErrorMap> | undefined;

function describeErrno(errno: number): string {
  systemErrors ??= getSystemErrorMap();
  const known = systemErrors.get(-errno);
  return known ? `${known[1]} (${known[0]})` : `errno ${errno}`;
}

/**
 * Returns only the cause, such as "permission denied (EACCES)", for a message that already names the call and the file.
 */
export function reasonOf(error: unknown): string {
  return errnoOf(error) === 0 ? messageOf(error) : describeErrno(errnoOf(error));
}

/** The kernel refused a system call or a netlink request. */
export class KernelError extends Failure {
  constructor(
    readonly operation: string,
    readonly errno: number,
    readonly kernelText?: string,
  ) {
    super(`${operation}: ${describeErrno(errno)}${kernelText ? `; the kernel says: ${kernelText}` : ""}`);
  }
}

/** Runs `action` and returns its result, or undefined if it throws a KernelError. Other errors are thrown on. */
export function unlessRefused<Value>(action: () => Value): Value | undefined {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof KernelError)) throw error;
    return undefined;
  }
}
