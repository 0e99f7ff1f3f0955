/** Prometheus' text format, as a list of series. It throws on a line that Prometheus would refuse. */
export function parseMetrics(text) {
  const label = /([a-z_]+)="((?:[^"\\\n]|\\["\\n])*)"/g;
  const sample = new RegExp(`^([a-z_]+)(?:\\{((?:${label.source},?)*)\\})? (?<value>[-+.e\\d]+)$`);
  const lines = text.split("\n");
  if (lines.pop() !== "") throw new Error("the last line has no end");
  const seen = new Set();
  return lines
    .filter((line) => !/^# (HELP|TYPE) /.test(line))
    .map((line) => {
      const match = sample.exec(line);
      if (!match) throw new Error(`not a sample: ${line}`);
      const [, name, labels = ""] = match;
      if (seen.size === seen.add(`${name}{${labels}}`).size) throw new Error(`a second series: ${line}`);
      const unescaped = (value) => value.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
      const pairs = [...labels.matchAll(label)].map(([, key, value]) => [key, unescaped(value)]);
      return { name, labels: Object.fromEntries(pairs), value: Number(match.groups.value) };
    });
}

/** The values of the series of a name that have these labels. */
export function valuesOf(series, name, labels = {}) {
  return series
    .filter((one) => one.name === name && Object.entries(labels).every(([key, value]) => one.labels[key] === value))
    .map(({ value }) => value);
}
