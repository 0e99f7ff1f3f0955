import { createRequire } from "node:module";

/** The built program, as users run it. */
export function slicegate(...args: string[]): string[] {
  return [process.execPath, createRequire(import.meta.url).resolve("#cli"), ...args];
}
