import { createHash, timingSafeEqual } from "node:crypto";
import { constants } from "node:os";
import Fastify, { type FastifyInstance } from "fastify";
import { errnoOf, Failure, reasonOf } from "../../native/values/failure.ts";
import type { Question } from "../site/explain.ts";
import type { Event, Explanation, PlanReport, Status } from "../status/types.ts";
import { isLoopback, type ListenAddress } from "./listen-address.ts";
import { readQuestion } from "./question.ts";

export interface Reporter {
  readonly isReady: boolean;
  readonly events: { recent: Event[] };
  status(): Status;
  plan(): Promise<PlanReport>;
  uci(): string;
  explain(question: Question): Promise<Explanation>;
}

function sameSecret(one: string, other: string): boolean {
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(digest(one), digest(other));
}

/** Has only what a kubelet needs, and tells nothing else. */
export function healthServer(reporter: Reporter): FastifyInstance {
  const server = Fastify({ forceCloseConnections: true });
  server.get("/healthz", () => ({ ok: true }));
  server.get("/readyz", (_, reply) => reply.code(reporter.isReady ? 200 : 503).send({ ready: reporter.isReady }));
  return server;
}

export function restServer(reporter: Reporter, token: string | undefined): FastifyInstance {
  const server = healthServer(reporter);
  void server.register(
    (v1, _, done) => {
      v1.addHook("onRequest", async ({ headers, hostname }, reply) => {
        if (token !== undefined && !sameSecret(headers.authorization ?? "", `Bearer ${token}`)) {
          return reply
            .code(401)
            .header("www-authenticate", "Bearer")
            .send({ message: "Send the token of --token-file as a bearer token." });
        }
        // Without a token, a web page could read this through a name of its own that resolves to loopback.
        if (token === undefined && !isLoopback(hostname))
          return reply.code(403).send({ message: "Use localhost or a loopback address as the host." });
        return undefined;
      });
      v1.get("/status", () => reporter.status());
      v1.get<{ Querystring: { format?: string } }>("/plan", async ({ query: { format = "json" } }, reply) => {
        if (format === "uci") return { uci: reporter.uci() };
        return format === "json" ? reporter.plan() : reply.code(400).send({ message: "format: expected json or uci." });
      });
      v1.get("/explain", async ({ query }, reply) => {
        const { value, problems } = readQuestion({ ...(query as object) });
        return value
          ? reporter.explain(value)
          : reply.code(400).send({ message: problems.map(({ message }) => message).join(" ") });
      });
      v1.get("/events", () => ({ events: reporter.events.recent }));
      done();
    },
    { prefix: "/v1" },
  );
  return server;
}

export async function listen(server: FastifyInstance, { host, port }: ListenAddress, flag: string): Promise<void> {
  try {
    await server.listen({ host: host ?? "::", port });
  } catch (error) {
    const lacksIpv6 = host === undefined && errnoOf(error) === constants.errno.EAFNOSUPPORT;
    if (lacksIpv6) return listen(server, { host: "0.0.0.0", port }, flag);
    throw new Failure(`Cannot listen on ${host ?? ""}:${port}: ${reasonOf(error)}. Give ${flag} another address.`);
  }
}
