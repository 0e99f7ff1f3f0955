import { createHash, timingSafeEqual } from "node:crypto";
import type { FastifyRequest } from "fastify";
import { isLoopback } from "./listen-address.ts";

function sameSecret(one: string, other: string): boolean {
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(digest(one), digest(other));
}

export const denials = {
  401: "Send the token of --token-file as a bearer token.",
  403: "Use localhost or a loopback address as the host.",
} as const;

/** The HTTP status with which to refuse a request, or undefined to allow it. */
export function denial(
  { headers, hostname }: FastifyRequest,
  token: string | undefined,
): keyof typeof denials | undefined {
  // Without a token, check the Host header against DNS rebinding: a web page could point a name of its own at loopback.
  if (token === undefined) return isLoopback(hostname.toLowerCase()) ? undefined : 403;
  const [, sent = ""] = /^Bearer +(\S+)$/i.exec(headers.authorization ?? "") ?? [];
  return sameSecret(sent, token) ? undefined : 401;
}
