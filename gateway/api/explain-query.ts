import * as z from "zod";
import { protocols } from "../../cnf/match/fields.ts";
import { protocolNumbers } from "../../cnf/match/match.ts";
import type { Outcome } from "../../native/errors/problem.ts";
import { familyOf } from "../../native/net/address.ts";
import { parseDeviceName } from "../../native/net/device-name.ts";
import { decode } from "../../native/parsing/decode.ts";
import * as field from "../../native/parsing/fields.ts";
import type { Question } from "../daemon/explain/trace.ts";
import { dscp } from "../settings/classes.ts";
import type { Parameter } from "./route.ts";

const defaults = { protocol: "tcp", port: 443, sourcePort: 50_000 } as const;

const schema = z
  .object({
    source: field.address,
    destination: field.address,
    protocol: protocols
      .refine((list) => list.length === 1, { error: "one protocol, such as tcp, udp or icmp" })
      .transform(([only]) => only ?? 0)
      .default(protocolNumbers[defaults.protocol]),
    port: field.port.default(defaults.port),
    sourcePort: field.port.default(defaults.sourcePort),
    dscp: dscp.default(0),
    interface: field.parsedText("a device's name", parseDeviceName).optional(),
  })
  .refine(({ source, destination }) => familyOf(source) === familyOf(destination), {
    path: ["destination"],
    error: "an address of the source's family",
  });

/** Validates the query of /v1/explain, or the flags of the same names, and fills in the defaults. */
export function parseExplainQuery(query: unknown): Outcome<Question> {
  return decode(schema, query, { object: "", locate: () => "" }, "refuse");
}

const described: Record<keyof Question, Omit<Parameter, "name" | "in">> = {
  source: { description: "An IP address.", required: true, schema: { type: "string" } },
  destination: { description: "An IP address of the same family.", required: true, schema: { type: "string" } },
  protocol: { description: "A name or a number.", schema: { type: "string", default: defaults.protocol } },
  port: { description: "The destination's.", schema: { type: "integer", default: defaults.port } },
  sourcePort: { description: "The source's.", schema: { type: "integer", default: defaults.sourcePort } },
  dscp: { description: "A code point, or a name such as EF.", schema: { type: "string", default: "0" } },
  interface: { description: "Where it arrives, if its source does not tell.", schema: { type: "string" } },
};

export const explainParameters = Object.entries(described).map(([name, rest]): Parameter => ({
  name,
  in: "query",
  ...rest,
}));
