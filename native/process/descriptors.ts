import { closeSync, openSync } from "node:fs";
import { constants } from "node:os";
import { errnoOf, Failure, reasonOf } from "../errors/failure.ts";

/** Whether the call failed because the process, or the whole host, may open no more files. */
export function isDescriptorShortage(error: unknown): boolean {
  return [constants.errno.EMFILE, constants.errno.ENFILE].includes(errnoOf(error));
}

/** What could not be done, for a Failure or a lack of descriptors, which any call may meet. Throws any other error. */
export function expectedFailure(error: unknown): string {
  if (error instanceof Failure) return error.message;
  if (isDescriptorShortage(error)) return `open a file or socket: ${reasonOf(error)}`;
  throw error;
}

/** Enough to start one program or thread. */
const spareDescriptors = 12;

export function hasSpareDescriptors(): boolean {
  const opened: number[] = [];
  try {
    while (opened.length < spareDescriptors) opened.push(openSync("/dev/null", "r"));
    return true;
  } catch (error) {
    return !isDescriptorShortage(error);
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

/** Throws a Failure, for work that could not be tried again if it ran out of descriptors half-way. */
export function requireSpareDescriptors(): void {
  if (!hasSpareDescriptors()) throw new Failure("too many open files");
}

/** For an `import()` at first use. Node never tries a failed import again, so this fails with a Failure before it. */
export function lazily<Value>(load: () => Promise<Value>): () => Promise<Value> {
  let loaded: Promise<Value> | undefined;
  return async () => {
    if (!loaded) requireSpareDescriptors();
    return (loaded ??= load());
  };
}
