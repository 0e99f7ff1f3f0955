import type { Event, Problem } from "../status/types.ts";
import { element, show, withAttributes } from "./dom.ts";
import { dateTime } from "./format.ts";
import { toneOf, worstFirst } from "./tone.ts";
import { WanNames } from "./wan-names.ts";

const maxEvents = 500;

type Entry = Omit<Event, "id">;

export function showProblems(list: HTMLElement, problems: readonly Problem[], names: WanNames): void {
  const items = worstFirst(problems, ({ severity }) => severity).map(({ code, severity, object, namespace, message }) =>
    element(
      `li.${toneOf(severity)}`,
      element("div", element("span.badge", severity), " ", element("code", code)),
      element("strong", names.ofObject(object), namespace !== undefined && element("small", ` in ${namespace}`)),
      element("p", names.inText(message)),
    ),
  );
  show(list, items.length > 0 ? items : [element("li.none", "None at this site.")]);
}

export function timeElement(time: string): HTMLElement {
  return withAttributes(element("time", dateTime(new Date(time))), { datetime: time, title: time });
}

/** The events, newest first: those of the stream, and below them the older ones that the history has kept. */
export class EventList {
  private names = new WanNames([]);
  private streamed: Entry[] = [];
  private recorded: readonly Entry[] = [];
  /** An entry keeps its element, so that a selection survives new events. */
  private readonly items = new WeakMap<Entry, HTMLElement>();

  constructor(private readonly list: HTMLElement) {}

  useNames(names: WanNames): void {
    this.names = names;
  }

  /** `events` are oldest first, and newer than all that have been added. */
  add(events: readonly Entry[]): void {
    this.streamed = [...this.streamed, ...events].slice(-maxEvents);
    this.show();
  }

  setRecorded(events: readonly Entry[]): void {
    if (events.length === this.recorded.length && events[0]?.time === this.recorded[0]?.time) return;
    this.recorded = events;
    this.show();
  }

  private show(): void {
    const [first] = this.streamed;
    const entries = [...this.recorded.filter(({ time }) => !first || time < first.time), ...this.streamed];
    const items = entries.slice(-maxEvents).map((entry) => {
      const item = this.items.get(entry) ?? this.item(entry);
      this.items.set(entry, item);
      return item;
    });
    const wanted = new Set<Element>(items);
    for (const old of [...this.list.children]) if (!wanted.has(old)) old.remove();
    for (const [index, item] of items.entries())
      if (!item.isConnected) this.list.insertBefore(item, items[index - 1] ?? null);
  }

  private item({ time, type, severity, object, message }: Entry): HTMLElement {
    const tone = type === "problem-cleared" ? "good" : toneOf(severity);
    // Other events' messages name their object. That of a site names its WANs, and not ours.
    const about = type.startsWith("problem") && element("small", ` ${this.names.ofObject(object)}`);
    const text = type === "site" ? message : this.names.inText(message);
    return element(`li.${tone}`, timeElement(time), element("span.dot"), element("span", text, about));
  }
}
