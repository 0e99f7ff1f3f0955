import { getSystemErrorMap } from "node:util";

/** An expected way for a command to fail. Its message says all that the user needs, so no stack is shown. */
export class Failure extends Error {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Node's errors carry a negative errno and the addon's a positive one. Zero means that there is none. */
export function errnoOf(error: unknown): number {
  return error instanceof Error && "errno" in error && typeof error.errno === "number" ? Math.abs(error.errno) : 0;
}

/** Node builds it anew for each call. */
let systemErrors: ReturnType<typeof getSystemErrorMap> | undefined;

function describeErrno(errno: number): string {
  const known = (systemErrors ??= getSystemErrorMap()).get(-errno);
  return known ? `${known[1]} (${known[0]})` : `errno ${errno}`;
}

/** The system's reason alone, for a message that already names the call and the file. */
export function reasonOf(error: unknown): string {
  return errnoOf(error) === 0 ? messageOf(error) : describeErrno(errnoOf(error));
}

export class KernelError extends Failure {
  constructor(
    readonly operation: string,
    readonly errno: number,
    readonly kernelText?: string,
  ) {
    super(`${operation}: ${describeErrno(errno)}${kernelText ? `; the kernel says: ${kernelText}` : ""}`);
  }
}

/** Undefined if the kernel refuses, for a reading or a socket that the caller can do without this time. */
export function unlessRefused<Value>(action: () => Value): Value | undefined {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof KernelError)) throw error;
    return undefined;
  }
}
