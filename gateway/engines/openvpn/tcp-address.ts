import { readFileSync } from "node:fs";
import { putU32 } from "netlink/dist/structs.js";
import { ignoringErrno } from "../../../native/sockets/binding.ts";
import { fromBytes, type Address } from "../../../native/values/address.ts";

/** The address that a TCP client reached us at. OpenVPN tells this for UDP only. */
export function acceptedAt(port: number, clientPort: number): Address | undefined {
  const [own, other] = [port, clientPort].map((number) => number.toString(16).toUpperCase().padStart(4, "0"));
  const established = new RegExp(String.raw`: (\w{8}):${own ?? ""} \w{8}:${other ?? ""} 01 `);
  const digits = established.exec(ignoringErrno(() => readFileSync("/proc/net/tcp", "utf8")) ?? "")?.[1];
  // The kernel prints the four bytes as one number in this machine's order.
  return digits === undefined ? undefined : fromBytes(putU32(parseInt(digits, 16)));
}
