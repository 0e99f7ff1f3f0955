import type { Socket } from "node:net";
import { constants } from "node:os";
import Fastify, { type FastifyInstance } from "fastify";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";
import { lazily } from "../../native/process/descriptors.ts";
import { ConnectionLimit } from "../../native/sockets/connection-limit.ts";
import { EventStreams } from "./event-streams.ts";
import { denial, denials } from "./guard.ts";
import type { ListenAddress } from "./listen-address.ts";
import { pageRoute } from "./page.ts";
import { route, type Route } from "./route.ts";
import { healthRoutes, reportRoutes, type Reporter } from "./routes.ts";

export type { Reporter };

/** The limit for each port. Event streams do not count towards it. */
export const maxConnections = 64;
/** `request` is the time for a whole request to arrive, and `silence` how long a connection may be idle. */
const timeoutsMs = { request: 10_000, silence: 30_000 } as const;

const loadOpenApi = lazily(() => import("./openapi.ts"));

function noSchemaCompiler(): never {
  throw new TypeError("a route has given Fastify a schema");
}

/**
 * A server for the routes, with timeouts and a connection limit. Fastify is not given the schemas: it would compile
 * them at start-up, and drop any field that they lack.
 */
function serverOf(routes: readonly Route[]): FastifyInstance {
  const server = Fastify({
    // With compilers of our own, Fastify does not load its default ones.
    schemaController: { compilersFactory: { buildValidator: noSchemaCompiler, buildSerializer: noSchemaCompiler } },
    forceCloseConnections: true,
    requestTimeout: timeoutsMs.request,
    connectionTimeout: timeoutsMs.silence,
    keepAliveTimeout: timeoutsMs.silence,
    http: { headersTimeout: timeoutsMs.request, connectionsCheckingInterval: timeoutsMs.request / 2 },
  });
  const limit = new ConnectionLimit(maxConnections);
  server.server.on("connection", (socket: Socket) => limit.add(socket));
  // A failed accept, as when file descriptors run out, must lose only that connection and not end the process.
  server.server.on("error", () => undefined);
  server.addHook("onRequest", (_, reply, done) => {
    reply.headers({ "cache-control": "no-store", "x-content-type-options": "nosniff" });
    done();
  });
  for (const one of routes)
    server.get(one.path, { exposeHeadRoute: !one.isStream }, (request, reply) => {
      const answer = one.answer(request, reply);
      // Streams have a limit of their own.
      if (one.isStream && reply.statusCode === 200) limit.exempt(request.socket);
      return answer;
    });
  return server;
}

/** Has only what a kubelet and Prometheus need, and asks for no token. */
export function healthServer(reporter: Reporter): FastifyInstance {
  return serverOf(healthRoutes(reporter));
}

/** The diagnostics server. Routes that are not `isOpen` need `token` or, if there is none, a loopback Host header. */
export function restServer(reporter: Reporter, token: string | undefined): FastifyInstance {
  const streams = new EventStreams(reporter.events);
  const routes: Route[] = [
    pageRoute,
    ...healthRoutes(reporter),
    route({
      path: "/openapi.json",
      operationId: "getOpenApi",
      summary: "This document",
      responses: { 200: { description: "OpenAPI 3.1.", body: ["OpenApiDocument"] } },
      answer: async () => (await loadOpenApi()).openApiDocument(routes),
    }),
    ...reportRoutes(reporter, streams),
  ];
  const openPaths = new Set<string | undefined>(routes.filter(({ isOpen }) => isOpen).map(({ path }) => path));
  const server = serverOf(routes);
  server.addHook("onRequest", (request, reply, done) => {
    // Decide by the matched route, not by the URL, which has many spellings.
    const status = openPaths.has(request.routeOptions.url) ? undefined : denial(request, token);
    if (status === undefined) return done();
    if (status === 401) reply.header("www-authenticate", "Bearer");
    void reply.code(status).send({ message: denials[status] });
  });
  server.addHook("preClose", (done) => {
    streams.close();
    done();
  });
  return server;
}

/** Starts listening, on both families if there is no host. Throws a Failure that names `flag` if it cannot. */
export async function listen(server: FastifyInstance, { host, port }: ListenAddress, flag: string): Promise<void> {
  try {
    await server.listen({ host: host ?? "::", port });
  } catch (error) {
    const lacksIpv6 = host === undefined && errnoOf(error) === constants.errno.EAFNOSUPPORT;
    if (lacksIpv6) return listen(server, { host: "0.0.0.0", port }, flag);
    throw new Failure(`Cannot listen on ${host ?? ""}:${port}: ${reasonOf(error)}. Give ${flag} another address.`);
  }
}
