import { Failure } from "../../native/errors/failure.ts";
import type { Question } from "../daemon/explain/trace.ts";
import { siteList } from "../status/site-list.ts";
import type { HistoryQuery } from "../history/report.ts";
import type { Explanation, FlowReport, History, PlanReport, ServiceStatus, Status } from "../status/types.ts";
import { maxStreams, type EventSource, type EventStreams } from "./event-streams.ts";
import { scraper } from "./metrics/scraper.ts";
import { explainParameters, parseExplainQuery } from "./explain-query.ts";
import { historyParameters, parseHistoryQuery } from "./history-query.ts";
import { refuse, route, type Route } from "./route.ts";

/** What the routes need of the daemon. */
export interface Reporter {
  readonly isReady: boolean;
  readonly events: EventSource;
  status(): Status;
  services(): ServiceStatus[];
  flows(): Promise<FlowReport>;
  history(query: HistoryQuery): Promise<History>;
  plan(): PlanReport;
  uci(): string;
  explain(question: Question): Promise<Explanation>;
}

const badQuery = { description: "The query is wrong.", body: ["Refusal"] } as const;

/** What a kubelet and Prometheus need. */
export function healthRoutes(reporter: Reporter): Route[] {
  const scrape = scraper(() => reporter.status());
  return [
    route({
      path: "/healthz",
      operationId: "getHealth",
      summary: "Whether the process runs",
      isOpen: true,
      responses: { 200: { description: "It does.", body: ["Health"] } },
      answer: () => ({ ok: true }),
    }),
    route({
      path: "/readyz",
      operationId: "getReadiness",
      summary: "Whether the inputs are applied and forwarding is on, whatever the peers and the hub do",
      isOpen: true,
      responses: {
        200: { description: "Ready.", body: ["Readiness"] },
        503: { description: "Not ready.", body: ["Readiness"] },
      },
      answer(_, reply) {
        reply.code(reporter.isReady ? 200 : 503);
        return { ready: reporter.isReady };
      },
    }),
    route({
      path: "/metrics",
      operationId: "getMetrics",
      summary: "The status, as metrics",
      responses: { 200: { description: "Prometheus' text format.", body: "text/plain" } },
      async answer(_, reply) {
        const text = await scrape();
        reply.type("text/plain; version=0.0.4; charset=utf-8");
        return text;
      },
    }),
  ];
}

/** The routes under /v1. */
export function reportRoutes(reporter: Reporter, streams: EventStreams): Route[] {
  return [
    route({
      path: "/v1/status",
      operationId: "getStatus",
      summary: "Interfaces, WANs, gateways, slices, queues and problems",
      responses: { 200: { description: "The status.", body: ["Status"] } },
      answer: () => reporter.status(),
    }),
    route({
      path: "/v1/services",
      operationId: "listServices",
      summary: "The services that have a name here, with the sites that export each",
      responses: { 200: { description: "All of them.", body: ["ServiceList"] } },
      answer: () => ({ services: reporter.services() }),
    }),
    route({
      path: "/v1/sites",
      operationId: "listSites",
      summary: "Each peer's version, WANs and problems, as it last told them",
      responses: { 200: { description: "All of them.", body: ["SiteList"] } },
      answer: () => ({ sites: siteList(reporter.status().gateways) }),
    }),
    route({
      path: "/v1/flows",
      operationId: "getFlows",
      summary: "The hosts and ports that use each WAN and slice, from a sample of one second",
      responses: {
        200: { description: "The latest sample.", body: ["FlowReport"] },
        503: { description: "No sample could be taken.", body: ["Refusal"] },
      },
      answer: (_, reply) =>
        reporter.flows().catch((error: unknown) => {
          if (!(error instanceof Failure)) throw error;
          return refuse(reply, 503, `No sample could be taken: ${error.message}`);
        }),
    }),
    route({
      path: "/v1/history",
      operationId: "getHistory",
      summary: "The outages of the last 30 days, and the delay, loss and rate of the last 24 hours",
      parameters: historyParameters,
      responses: { 200: { description: "The history.", body: ["History"] }, 400: badQuery },
      answer({ query }, reply) {
        const { value, problems } = parseHistoryQuery({ ...(query as object) });
        return value ? reporter.history(value) : refuse(reply, 400, problems.map(({ message }) => message).join(" "));
      },
    }),
    route({
      path: "/v1/plan",
      operationId: "getPlan",
      summary: "What the daemon desires, beside what the kernel holds",
      parameters: [
        {
          name: "format",
          in: "query",
          description: "`uci` gives the equivalent OpenWrt configuration instead.",
          schema: { type: "string", enum: ["json", "uci"], default: "json" },
        },
      ],
      responses: { 200: { description: "The plan.", body: ["PlanReport", "UciReport"] }, 400: badQuery },
      answer({ query }, reply) {
        const { format = "json" } = query as { format?: unknown };
        if (format === "uci") return { uci: reporter.uci() };
        return format === "json" ? reporter.plan() : refuse(reply, 400, "format: expected json or uci.");
      },
    }),
    route({
      path: "/v1/explain",
      operationId: "explain",
      summary: "What would carry a new connection, and why",
      parameters: explainParameters,
      responses: { 200: { description: "The way of its first packet.", body: ["Explanation"] }, 400: badQuery },
      answer({ query }, reply) {
        const { value, problems } = parseExplainQuery({ ...(query as object) });
        return value ? reporter.explain(value) : refuse(reply, 400, problems.map(({ message }) => message).join(" "));
      },
    }),
    route({
      path: "/v1/events",
      operationId: "listEvents",
      summary: "The latest changes of state",
      responses: { 200: { description: "The last 500 events.", body: ["EventList"] } },
      answer: () => ({ events: reporter.events.recent }),
    }),
    route({
      path: "/v1/events/stream",
      operationId: "streamEvents",
      summary: "The latest changes of state, and each new one as it comes",
      isStream: true,
      parameters: [
        {
          name: "Last-Event-ID",
          in: "header",
          description: "Start after this: an id from the stream, or an event's `id` from the list.",
          schema: { type: "string" },
        },
      ],
      responses: {
        200: { description: "Server-sent events, each with an `Event` as its data.", body: "text/event-stream" },
        503: { description: `${maxStreams} streams are open already.`, body: ["Refusal"] },
      },
      answer({ headers }, reply) {
        if (streams.isFull) return refuse(reply, 503, `${maxStreams} streams are open. Close one, or read /v1/events.`);
        streams.open(reply.hijack().raw, String(headers["last-event-id"] ?? ""));
        return undefined;
      },
    }),
  ];
}
