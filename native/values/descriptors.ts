import { constants } from "node:os";
import { errnoOf, Failure, reasonOf } from "./failure.ts";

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
