import { isIP } from "node:net";

export interface ListenAddress {
  /** Undefined is every address. */
  host?: string;
  port: number;
}

/** `HOST:PORT`, `[IPV6]:PORT` or `:PORT`. */
export function parseListenAddress(text: string): ListenAddress | undefined {
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]|([^:]*)):(\d{1,5})$/.exec(text) ?? [];
  const host = bracketed ?? (plain || undefined);
  const port = Number(digits);
  const isHost = host === undefined || host === "localhost" || isIP(host) !== 0;
  return isHost && port >= 1 && port <= 65535 ? { host, port } : undefined;
}

export function isLoopback(host: string | undefined = ""): boolean {
  return ["localhost", "::1", "[::1]"].includes(host) || (isIP(host) === 4 && host.startsWith("127."));
}
