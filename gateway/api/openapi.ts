import * as z from "zod";
import manifest from "../../package.json" with { type: "json" };
import { schemas } from "../status/schemas/answers.ts";
import type { Answer, SchemaName } from "../status/types.ts";
import { denials } from "./guard.ts";
import type { Response, Route } from "./route.ts";

const description =
  "Read-only diagnostics of one gateway. Fields may be added, and lists of states and codes may grow. " +
  "A daemon that has a token wants it; one that has none wants a loopback Host header.";

function pointer(name: string): string {
  return `#/components/schemas/${name}`;
}

function components(): Record<string, object> {
  const registry = z.registry<{ id: string }>();
  for (const [id, schema] of Object.entries(schemas)) registry.add(schema, { id });
  // As inputs, objects are left open, so that a client made from this document accepts a later release's fields.
  const converted = z.toJSONSchema(registry, { uri: pointer, io: "input" }).schemas;
  for (const schema of Object.values(converted)) {
    delete schema.$id;
    delete schema.$schema;
  }
  return converted;
}

function describeResponse({ description, body }: Response<SchemaName>): object {
  if (typeof body === "string") return { description, content: { [body]: { schema: { type: "string" } } } };
  const choices = body.map((name) => ({ $ref: pointer(name) }));
  return { description, content: { "application/json": { schema: choices[1] ? { oneOf: choices } : choices[0] } } };
}

function describeRoute({ operationId, summary, isOpen, parameters, responses }: Route): object {
  const refusals = Object.entries(isOpen ? {} : denials).map(
    ([status, description]) => [status, { description, body: ["Refusal"] }] as const,
  );
  return {
    operationId,
    summary,
    parameters,
    security: isOpen ? [] : [{ token: [] }, {}],
    responses: Object.fromEntries(
      [...Object.entries(responses), ...refusals].map(([status, response]) => [status, describeResponse(response)]),
    ),
  };
}

export function openApiDocument(routes: readonly Route[]): Answer<"OpenApiDocument"> {
  return {
    openapi: "3.1.0",
    info: {
      title: "slicegate",
      version: manifest.version,
      description,
      license: { name: "Apache-2.0", identifier: "Apache-2.0" },
    },
    paths: Object.fromEntries(routes.map((route) => [route.path, { get: describeRoute(route) }])),
    components: {
      schemas: components(),
      securitySchemes: { token: { type: "http", scheme: "bearer", description: "What --token-file holds." } },
    },
  };
}
