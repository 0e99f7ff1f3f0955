import { readFileSync } from "node:fs";

/** The numbers of <linux/capability.h>. */
const bits = { KILL: 5n, SETGID: 6n, SETUID: 7n, SETPCAP: 8n, NET_ADMIN: 12n, NET_RAW: 13n } as const;

/** Whether this process has the capability in its effective set. */
export function hasCapability(name: keyof typeof bits): boolean {
  const effective = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? "0"}`);
  return ((effective >> bits[name]) & 1n) === 1n;
}
