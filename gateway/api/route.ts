import type { FastifyReply, FastifyRequest } from "fastify";
import type { Answer, SchemaName } from "../status/types.ts";

export interface Parameter {
  name: string;
  in: "query" | "header";
  description: string;
  required?: boolean;
  schema: { type: "string" | "integer"; enum?: string[]; default?: string | number };
}

export interface Response<Name extends SchemaName> {
  description: string;
  /** JSON that fits one of these schemas, or text of this media type. */
  body: readonly Name[] | `text/${string}`;
}

/** One GET route. The server and the OpenAPI document are both made from these. */
export interface Route<Name extends SchemaName = SchemaName> {
  path: string;
  operationId: string;
  summary: string;
  /** It needs no token, as it reveals nothing about the site. */
  isOpen?: boolean;
  /** Its answer never ends, so it has no HEAD. */
  isStream?: boolean;
  parameters?: Parameter[];
  responses: Record<number, Response<Name>>;
  answer(request: FastifyRequest, reply: FastifyReply): Body<NoInfer<Name>> | Promise<Body<NoInfer<Name>>>;
}

/** Undefined is for an answer that writes to the connection itself. */
type Body<Name extends SchemaName> = Answer<Name> | string | undefined;

/** Lets the compiler check the answers against the schemas that the route names. */
export function route<Name extends SchemaName = never>(definition: Route<Name>): Route {
  return definition;
}

export function refuse(reply: FastifyReply, status: number, message: string): Answer<"Refusal"> {
  reply.code(status);
  return { message };
}
