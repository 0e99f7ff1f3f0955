import * as z from "zod";
import { protocols } from "../../cnf/match/fields.ts";
import { protocolNumbers } from "../../cnf/match/match.ts";
import { familyOf } from "../../native/values/address.ts";
import { decode } from "../../native/values/decode.ts";
import { parseDeviceName } from "../../native/values/device-name.ts";
import * as field from "../../native/values/fields.ts";
import type { Outcome } from "../../native/values/problem.ts";
import type { Question } from "../site/explain.ts";

const schema = z
  .object({
    source: field.address,
    destination: field.address,
    protocol: protocols
      .refine((list) => list.length === 1, { error: "one protocol, such as tcp, udp or icmp" })
      .transform(([only]) => only ?? 0)
      .default(protocolNumbers.tcp),
    port: field.port.default(443),
    sourcePort: field.port.default(50_000),
    interface: field.parsedText("a device's name", parseDeviceName).optional(),
  })
  .refine(({ source, destination }) => familyOf(source) === familyOf(destination), {
    path: ["destination"],
    error: "an address of the source's family",
  });

/** From the query of /v1/explain, or the flags of the same names. */
export function readQuestion(query: unknown): Outcome<Question> {
  return decode(schema, query, { object: "", locate: () => "" }, "refuse");
}
