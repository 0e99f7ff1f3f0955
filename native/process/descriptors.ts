import { closeSync, openSync } from "node:fs";
import { constants } from "node:os";
import { errnoOf, Failure, reasonOf } from "../errors/failure.ts";

/** Whether the call failed because the process, or the whole host, may open no more files. */
export function isDescriptorShortage(error: unknown): boolean {
  return [constants.errno.EMFILE, constants.errno.ENFILE].includes(errnoOf(error));
}

/**
 * Returns the message for an expected error: a Failure, or running out of file descriptors, which can happen to any
 * call. Any other error is a bug, and is thrown on.
 */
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

/**
 * Throws a Failure if few file descriptors are free. Call it before work that cannot be retried if it runs out of them
 * half-way.
 */
export function requireSpareDescriptors(): void {
  if (!hasSpareDescriptors()) throw new Failure("too many open files");
}

/**
 * Wraps an `import()` so that it runs once, at first use. Node never retries a failed import, so when file descriptors
 * are short this rejects with a Failure without trying it.
 */
export function lazily<Value>(load: () => Promise<Value>): () => Promise<Value> {
  let loaded: Promise<Value> | undefined;
  return async () => {
    if (!loaded) {
      requireSpareDescriptors();
      loaded = load();
    }
    return loaded;
  };
}
