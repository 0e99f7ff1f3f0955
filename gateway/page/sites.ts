import { describeAge, describeToldProblem, describeToldWan } from "../status/site-list.ts";
import type { SiteStatus } from "../status/types.ts";
import { byId, element, onChoice, show, withAttributes, type Content } from "./dom.ts";
import { counted } from "./format.ts";
import { fastLaneNote, roundTrip } from "./load.ts";
import { toneOf } from "./tone.ts";

const conditionNames: Record<SiteStatus["condition"], string> = {
  down: "not connected",
  error: "with an error",
  backup: "on a backup",
  warning: "with a warning",
  unknown: "not telling",
  ok: "well",
};

function wanChip(wan: SiteStatus["wans"][number], { activeWan, connected }: SiteStatus): HTMLElement {
  const { name, state, reason, metered } = wan;
  const described = describeToldWan(wan);
  const notes = [
    described !== "online" && described,
    name === activeWan && (connected ? "in use" : "last in use"),
    metered && "metered",
  ].filter(Boolean);
  const usualTone = state === "online" && name !== activeWan ? "idle" : toneOf(state);
  const tone = state === "online" && described !== "online" ? "warn" : usualTone;
  const chip = element(
    `span.chip.${tone}`,
    element("span.dot"),
    name,
    notes.length > 0 && element("small", ` ${notes.join(", ")}`),
  );
  return reason === undefined ? chip : withAttributes(chip, { title: reason });
}

function cell(kind: string, ...contents: Content[]): HTMLElement {
  return element(`td.${kind}`, ...contents.filter((content) => content !== ""));
}

function row(site: SiteStatus): HTMLElement {
  const { name, condition, summary, connected, wans, problems, version } = site;
  const note = fastLaneNote(site);
  return element(
    connected ? "tr" : "tr.lost",
    cell("name", withAttributes(element("button.link", name), { "data-site": name, title: "Show its history" })),
    cell("condition", element(`span.state.${toneOf(condition)}`, element("span.dot"), summary)),
    cell("wans", ...wans.map((wan) => wanChip(wan, site))),
    cell("told", problems.map(describeToldProblem).join(", ")),
    cell("trip", roundTrip(site), note && element("small", ` ${note}`)),
    cell("version", version),
    cell("age", describeAge(site)),
  );
}

function matches(site: SiteStatus, words: readonly string[]): boolean {
  const { name, summary, condition, slices, version, wans, problems } = site;
  const texts = [
    name,
    summary,
    conditionNames[condition],
    version,
    ...slices,
    ...wans.map((wan) => `${wan.name} ${describeToldWan(wan)}`),
  ];
  const text = [...texts, ...problems.map(({ code }) => code)].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

/** The table of sites, with its search. */
export class SiteTable {
  private readonly card = byId("sites", HTMLElement);
  private readonly search = byId("site-search", HTMLInputElement);

  constructor(listeners: { onSearch(): void; onChoice(name: string): void }) {
    this.search.addEventListener("input", () => listeners.onSearch());
    onChoice(this.card, "site", (name) => listeners.onChoice(name));
  }

  /** Shows the sites that the search finds, in their order. Returns their names, or undefined if nothing is sought. */
  show(sites: readonly SiteStatus[]): ReadonlySet<string> | undefined {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = sites.filter((site) => matches(site, words));
    this.card.hidden = sites.length === 0;
    this.search.hidden = sites.length < 2 && words.length === 0;
    const tally = Object.entries(conditionNames).flatMap(([condition, name]) => {
      const { length } = sites.filter((site) => site.condition === condition);
      return length > 0 ? `${length} ${name}` : [];
    });
    const count = words.length > 0 ? `${found.length} of ${counted(sites.length, "site")}` : tally.join(" · ");
    show(byId("site-count", HTMLElement), [new Text(count)]);
    const none = element("tr", withAttributes(element("td.none", "No site matches."), { colspan: "7" }));
    show(byId("site-rows", HTMLElement), found.length > 0 ? found.map(row) : [none]);
    return words.length > 0 ? new Set(found.map(({ name }) => name)) : undefined;
  }
}
