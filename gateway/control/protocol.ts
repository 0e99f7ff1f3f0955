// The control socket's protocol. A client sends one line of JSON. The daemon sends any number of lines of progress,
// and then one with the answer or the refusal. A client that closes its socket cancels the command.
import { open } from "node:fs/promises";
import * as z from "zod";

export const socketName = "control.sock";

/** A command that acts. The CLI and the daemon share its definition, which gives both their types. */
export interface ControlCommand<Request, Answer> {
  name: string;
  request: z.ZodType<Request>;
  answer: z.ZodType<Answer>;
}

export function controlCommand<Request, Answer>(
  name: string,
  request: z.ZodType<Request>,
  answer: z.ZodType<Answer>,
): ControlCommand<Request, Answer> {
  return { name, request, answer };
}

export const requestLine = z.object({ command: z.string(), request: z.unknown() });

export const replyLine = z.union([
  z.object({ progress: z.string() }),
  z.object({ refusal: z.string() }),
  z.object({ answer: z.unknown() }),
]);
export type ReplyLine = z.infer<typeof replyLine>;

/**
 * Opens the folder, and returns a short path to its socket, which works until `release`. A socket's address holds only
 * 108 bytes, and Node cuts a longer one without an error.
 */
export async function socketAddress(folder: string): Promise<{ path: string; release: () => Promise<void> }> {
  const handle = await open(folder, "r");
  return { path: `/proc/self/fd/${handle.fd}/${socketName}`, release: () => handle.close() };
}
