import { readFileSync } from "node:fs";
import test from "ava";
import { catalogue, seriesLabels } from "../../gateway/api/metrics/catalogue.ts";
import { restServer } from "../../gateway/api/server.ts";

const [rest, metrics] = ["rest", "metrics"].map((page) => readFileSync(`docs/${page}.md`, "utf8"));
const document = (await restServer({}, undefined).inject("/openapi.json")).json();

/** The cells of the table rows whose first cell fits. */
function rowsOf(text, first) {
  const rows = text.split("\n").filter((line) => line.startsWith("|"));
  return rows
    .map((row) =>
      row
        .split("|")
        .slice(1, -1)
        .map((cell) => cell.trim()),
    )
    .filter(([cell]) => first.test(cell));
}

function quotedIn(text) {
  return [...text.matchAll(/`([^`]+)`/g)].map(([, word]) => word);
}

function section(title) {
  return rest.split(/^## /m).find((text) => text.startsWith(title));
}

test("the metrics page lists each metric with its type, labels and help", (t) => {
  t.deepEqual(
    rowsOf(metrics, /^`(slicegate|process)_/).map(([name, type, labels, help]) => [
      ...quotedIn(name),
      type,
      quotedIn(labels),
      help,
    ]),
    catalogue.map(({ name, type, labels, help }) => [name, type, labels, help]),
  );
  const names = [...catalogue.map(({ name }) => name), ...seriesLabels.keys()];
  t.deepEqual(
    metrics.match(/\bslicegate_\w+/g).filter((name) => !names.includes(name)),
    [],
  );
});

test("the metrics keep Prometheus' conventions, and leave it its own labels", (t) => {
  for (const { name, labels } of catalogue) {
    t.regex(name, /^(slicegate|process)(_[a-z]+)+$/);
    t.notRegex(name, /_(ms|milliseconds|percent|kbps|bits|count|sum|bucket)(_|$)/);
    t.deepEqual(
      labels.filter((label) => ["namespace", "pod", "job", "instance", "le"].includes(label)),
      [],
    );
  }
});

test("the REST page lists each route with its parameters, and whether it is guarded", (t) => {
  t.deepEqual(
    rowsOf(rest, /^`\//).map(([path, guarded, parameters]) => [...quotedIn(path), guarded, quotedIn(parameters)]),
    Object.entries(document.paths).map(([path, { get }]) => [
      path,
      get.security.length > 0 ? "yes" : "no",
      get.parameters?.map(({ name }) => name) ?? [],
    ]),
  );
});

test("the REST page lists the fields of the status and of an event, and a gateway's states", (t) => {
  const { Status, Event, GatewayStatus } = document.components.schemas;
  const listed = (title) => rowsOf(section(title), /^`/).flatMap(([cell]) => quotedIn(cell));
  t.deepEqual(listed("The status"), [...Object.keys(Status.properties), ...GatewayStatus.properties.state.enum]);
  const [, example] = /^data: (.+)$/m.exec(section("Events"));
  t.deepEqual(Object.keys(JSON.parse(example)), Object.keys(Event.properties));
  t.deepEqual(
    Event.properties.type.enum.filter((type) => !section("Events").includes(`\`${type}\``)),
    [],
  );
});
