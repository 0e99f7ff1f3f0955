import type { Outage } from "../status/types.ts";
import { element, show, withAttributes } from "./dom.ts";
import { duration, milliseconds, percent, rate, sentence } from "./format.ts";
import { timeElement } from "./lists.ts";
import type { Span } from "./plot.ts";
import { secondsOf } from "./samples.ts";
import type { Tone } from "./tone.ts";
import type { WanNames } from "./wan-names.ts";

const maxShown = 200;

const tones: Record<Outage["traffic"], Tone> = {
  lost: "bad",
  degraded: "warn",
  moved: "warn",
  unaffected: "idle",
  unknown: "idle",
};

export function spanOf({ start, durationMs, traffic }: Outage): Span & { tone: Tone } {
  return { fromSeconds: secondsOf(start), toSeconds: secondsOf(start) + durationMs / 1000, tone: tones[traffic] };
}

function titleOf({ object, name, peer = name, kind }: Outage): string {
  if (kind === "stopped") return "slicegate stopped";
  if (object.startsWith("Interface/")) return `WAN ${name} ${kind === "poor" ? "poor" : "offline"}`;
  if (object.startsWith("Ipsec")) return `IPsec tunnel ${name} down`;
  return { down: `${peer} not connected`, path: `Path to ${peer} down`, poor: `Path to ${peer} poor` }[kind];
}

function figuresBefore({ before: { rttMs, lossPercent, sentKbps, receivedKbps } = {} }: Outage): string {
  const figures = [
    milliseconds(rttMs),
    lossPercent !== undefined && `${percent(lossPercent) ?? ""} lost`,
    sentKbps !== undefined && `${rate(sentKbps)} out`,
    receivedKbps !== undefined && `${rate(receivedKbps)} in`,
  ].filter(Boolean);
  return figures.length > 0 ? ` Before it: ${figures.join(", ")}.` : "";
}

function item(outage: Outage, names: WanNames): HTMLElement {
  const { start, durationMs, ongoing, cause, effect, failures, slice } = outage;
  const { fromSeconds, toSeconds, tone } = spanOf(outage);
  const zoom = { "data-span": `${fromSeconds} ${toSeconds}`, title: "Show this time in the plots" };
  const story = `${sentence(`Cause: ${cause}`)} ${sentence(effect)}${failures > 1 ? ` It failed ${failures} times.` : ""}`;
  return element(
    `li.${tone}`,
    withAttributes(element("button.link", timeElement(start)), zoom),
    element(ongoing ? "span.length.ongoing" : "span.length", duration(durationMs), ongoing && ", ongoing"),
    element(
      `strong.${tone}`,
      element("span.dot"),
      titleOf(outage),
      slice !== undefined && element("small", ` slice ${slice}`),
    ),
    element("p", names.inText(story), element("small", figuresBefore(outage))),
  );
}

/** Lists the outages, the ongoing ones first and then the newest. `omitted` is how many more the daemon has. */
export function showOutages(list: HTMLElement, outages: readonly Outage[], omitted: number, names: WanNames): void {
  const shown = outages
    .toReversed()
    .sort((one, other) => Number(other.ongoing) - Number(one.ongoing))
    .slice(0, maxShown);
  const more = omitted + outages.length - shown.length;
  const foot =
    more > 0 ? `${more} more. Choose a shorter range, or a site.` : shown.length === 0 && "None in this range.";
  show(list, [...shown.map((outage) => item(outage, names)), ...(foot ? [element("li.none", foot)] : [])]);
}
