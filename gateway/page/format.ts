export function figure(value: number): string {
  return String(value >= 100 ? Math.round(value) : Number(value.toFixed(value >= 10 ? 1 : 2)));
}

export function milliseconds(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : `${ms.toFixed(ms >= 100 ? 0 : 1)} ms`;
}

export function percent(value: number | undefined): string | undefined {
  return value === undefined ? undefined : `${figure(value)} %`;
}

function scaled(value: number, step: number, units: readonly string[]): string {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(step))));
  return `${figure(value / step ** power)} ${units[power] ?? ""}`;
}

export function rate(kbps: number): string {
  return scaled(kbps, 1000, ["kbit/s", "Mbit/s", "Gbit/s"]);
}

export function bytes(count: number | undefined): string | undefined {
  return count === undefined ? undefined : scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function duration(ms: number): string {
  const minutes = Math.floor(ms / 60_000);
  if (ms < 10_000) return `${Number((ms / 1000).toFixed(1))} s`;
  if (minutes < 2) return `${Math.floor(ms / 1000)} s`;
  if (minutes < 120) return `${minutes} min`;
  return minutes < 48 * 60
    ? `${Math.floor(minutes / 60)} h ${minutes % 60} min`
    : `${Math.floor(minutes / (24 * 60))} days`;
}

// Making a format takes far longer than using one.
const formats = {
  seconds: new Intl.DateTimeFormat(undefined, { hourCycle: "h23", timeStyle: "medium" }),
  minutes: new Intl.DateTimeFormat(undefined, { hourCycle: "h23", timeStyle: "short" }),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }),
};

export function clock(time: Date, precision: keyof typeof formats = "seconds"): string {
  return formats[precision].format(time);
}

/** With its date, unless that is today's. */
export function dateTime(time: Date): string {
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? clock(time) : `${clock(time, "day")} ${clock(time)}`;
}

/** Ends the text with one full stop, and begins it with a capital unless its first word is a name. */
export function sentence(text: string): string {
  return `${text.replace(/^(it|its|the|no|all|there|traffic|nothing) /, (word) => word.charAt(0).toUpperCase() + word.slice(1)).replace(/\.$/, "")}.`;
}
