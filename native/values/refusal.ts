import { KernelError } from "./failure.ts";

/** Undefined if the kernel refuses, for a reading or a socket that the caller can do without this time. */
export function unlessRefused<Value>(action: () => Value): Value | undefined {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof KernelError)) throw error;
    return undefined;
  }
}
