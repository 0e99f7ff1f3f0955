import { createRequire } from "node:module";

/** The command line that runs the built program with these arguments. */
export function slicegate(...args: string[]): string[] {
  return [process.execPath, createRequire(import.meta.url).resolve("#cli"), ...args];
}
