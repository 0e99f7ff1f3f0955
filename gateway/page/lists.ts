import type { Event, Problem } from "../status/types.ts";
import { element, show, withAttributes } from "./dom.ts";
import { dateTime } from "./format.ts";
import { toneOf, worstFirst } from "./tone.ts";

const maxEvents = 500;

export function showProblems(list: HTMLElement, problems: readonly Problem[]): void {
  const items = worstFirst(problems, ({ severity }) => severity).map(({ code, severity, object, namespace, message }) =>
    element(
      `li.${toneOf(severity)}`,
      element("div", element("span.badge", severity), " ", element("code", code)),
      element("strong", object, namespace !== undefined && element("small", ` in ${namespace}`)),
      element("p", message),
    ),
  );
  show(list, items.length > 0 ? items : [element("li.none", "None.")]);
}

export function addEvents(list: HTMLElement, events: readonly Event[]): void {
  for (const { time, type, severity, object, message } of events) {
    const tone = type === "problem-cleared" ? "good" : toneOf(severity);
    // Other events' messages name their object.
    const about = type.startsWith("problem") && element("small", ` ${object}`);
    const when = withAttributes(element("time", dateTime(new Date(time))), { datetime: time, title: time });
    list.prepend(element(`li.${tone}`, when, element("span.dot"), element("span", message, about)));
  }
  for (const old of [...list.children].slice(maxEvents)) old.remove();
}
