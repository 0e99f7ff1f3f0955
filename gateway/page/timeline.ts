// The part of the page that looks back: the choice of a range and a site, the plots and the outages.
import type { History, Outage, GatewayStatus, SiteStatus, Status } from "../status/types.ts";
import type { Client } from "./client.ts";
import { byId, element, onChoice, show, showOptions } from "./dom.ts";
import { dateTime } from "./format.ts";
import { readHistory, seriesNames } from "./history.ts";
import { showOutages, spanOf } from "./outages.ts";
import { Plot, type Drawing, type Span } from "./plot.ts";
import { gapSeconds, keyOf, liveSample, recordedSamples, secondsOf, type Sample } from "./samples.ts";
import { linksOf, lossTraces, rateSubjects, roundTripTraces, type Link, type Trace } from "./traces.ts";
import { WanNames } from "./wan-names.ts";

/** The daemon keeps figures for a day, and outages for longer. */
const plottedSeconds = 86_400;
const leastSpanSeconds = 30;
/** The page keeps its own reading of each second for this long, and draws those in a range up to `liveSpanSeconds`. */
const liveSeconds = 300;
const liveSpanSeconds = 900;
const refreshMs = { usual: 10_000, afterEvent: 2000 } as const;
const mostPlottedGateways = 4;

const part = (id: string): HTMLElement => byId(id, HTMLElement);

export class Timeline {
  private readonly site = byId("history-site", HTMLSelectElement);
  private readonly rateSubject = byId("rate-subject", HTMLSelectElement);
  private readonly plots = {
    wans: this.newPlot("wan-latency"),
    gateways: this.newPlot("gateway-latency"),
    loss: this.newPlot("loss"),
    rate: this.newPlot("rate"),
  };
  /** The chosen range ends now. A zoom takes its place until a range is chosen again. */
  private rangeSeconds = plottedSeconds;
  private zoom: Span | undefined;
  private latest: { status: Status; sites: readonly SiteStatus[] } | undefined;
  private live: Sample[] = [];
  private recorded: { history: History; samples: Sample[] } | undefined;
  private failure: string | undefined;
  /** The last request: what was chosen then, and when the next is due if that stays. */
  private asked = { choice: "", atMs: 0, pauseMs: 0, isPending: false };

  constructor(
    private readonly client: Client,
    private readonly onHistory: (history: History) => void,
  ) {
    onChoice(part("ranges"), "seconds", (seconds) => {
      this.rangeSeconds = Number(seconds);
      this.zoomTo(undefined);
    });
    onChoice(part("outages"), "span", (span) => {
      const [from = 0, to = 0] = span.split(" ").map(Number);
      const margin = Math.max(180, (to - from) / 2);
      this.zoomTo({ fromSeconds: from - margin, toSeconds: to + margin });
      part("history").scrollIntoView({ block: "start" });
    });
    for (const select of [this.site, this.rateSubject]) select.addEventListener("change", () => this.update());
  }

  add(status: Status, sites: readonly SiteStatus[]): void {
    const sample = liveSample(this.latest?.status, status);
    const elapsed = sample.seconds - (this.live.at(-1)?.seconds ?? 0);
    // After a gap, or if the daemon's clock has been set back, the history has the better account.
    if (elapsed <= 0 || elapsed > gapSeconds) {
      this.live = [];
      this.onEvent();
    }
    // A sample with no rates would leave a hole between the history and the readings.
    this.live = [
      ...this.live.filter(({ seconds, hasRates }) => hasRates && seconds > sample.seconds - liveSeconds),
      sample,
    ];
    this.latest = { status, sites };
    const names = sites.map(({ name }) => name).sort(new Intl.Collator(undefined, { numeric: true }).compare);
    showOptions(this.site, [["", "All sites"], ...names.map((name) => [name, name] as const)]);
    this.site.hidden = sites.length < 2;
    this.update();
  }

  /** Something has happened that the history may now have. */
  onEvent(): void {
    this.asked.pauseMs = refreshMs.afterEvent;
  }

  showSite(name: string): void {
    this.site.value = name;
    this.update();
    part("history").scrollIntoView({ block: "start" });
  }

  private newPlot(id: string): Plot {
    return new Plot(part(id), (span) => this.zoomTo(span));
  }

  private zoomTo(span: Span | undefined): void {
    const toSeconds = Math.min(span?.toSeconds ?? 0, this.live.at(-1)?.seconds ?? 0);
    this.zoom = span && { fromSeconds: Math.min(span.fromSeconds, toSeconds - leastSpanSeconds), toSeconds };
    for (const button of part("ranges").querySelectorAll("button"))
      button.setAttribute("aria-pressed", String(!span && Number(button.dataset.seconds) === this.rangeSeconds));
    this.update();
  }

  private update(): void {
    if (!this.latest) return;
    const { status, sites } = this.latest;
    const nowSeconds = secondsOf(status.time);
    const range = this.zoom ?? { fromSeconds: nowSeconds - this.rangeSeconds, toSeconds: nowSeconds };
    const gateways = this.plottedGateways(status, sites);
    void this.refresh(status, range, gateways);
    const outages = this.recorded?.history.outages ?? [];
    const inRange = outages.filter(
      (outage) =>
        (outage.ongoing || spanOf(outage).toSeconds >= range.fromSeconds) &&
        spanOf(outage).fromSeconds <= range.toSeconds,
    );
    this.showPlots(status, range, gateways, inRange);
    if (this.recorded && this.failure === undefined)
      showOutages(part("outages"), inRange, this.recorded.history.omittedOutages, new WanNames(status.wans));
    else show(part("outages"), [element("li.none", this.failure ?? "Reading the history…")]);
  }

  /** The chosen site's gateways, or those of the worst sites. */
  private plottedGateways({ gateways }: Status, sites: readonly SiteStatus[]): GatewayStatus[] {
    const running = gateways.filter(({ paths }) => paths.length > 0);
    if (this.site.value) return running.filter(({ peer }) => peer === this.site.value);
    const ranks = new Map<string | undefined, number>(sites.map(({ name }, index) => [name, index]));
    const worst = running
      .toSorted((one, other) => (ranks.get(one.peer) ?? 0) - (ranks.get(other.peer) ?? 0))
      .slice(0, mostPlottedGateways);
    // In the status' order, so that the colours do not change with the sites' conditions.
    return running.filter((gateway) => worst.includes(gateway));
  }

  /** Reads the history if the choice has changed, or the last reading is old. */
  private async refresh(status: Status, range: Span, gateways: readonly GatewayStatus[]): Promise<void> {
    const choice = JSON.stringify([this.zoom ?? this.rangeSeconds, this.site.value, gateways.map(keyOf.gateway)]);
    const { asked } = this;
    const isDue = choice !== asked.choice || (!document.hidden && performance.now() > asked.atMs + asked.pauseMs);
    if (asked.isPending || !isDue) return;
    this.asked = { choice, atMs: performance.now(), pauseMs: refreshMs.usual, isPending: true };
    const reading = await readHistory(this.client, range, this.site.value, seriesNames(status, gateways));
    this.asked.isPending = false;
    this.failure =
      reading.state === "answered"
        ? undefined
        : `The history cannot be read. ${"reason" in reading ? reading.reason : ""}`;
    if (reading.state === "answered") {
      this.recorded = { history: reading.value, samples: recordedSamples(reading.value, status.gateways) };
      this.onHistory(reading.value);
    }
    this.update();
  }

  /** The part of the range for which there can be figures. */
  private plottedSpan({ fromSeconds, toSeconds }: Span): Span {
    const { history } = this.recorded ?? {};
    const firstSeconds = history ? secondsOf(history.recordedSince) : (this.live[0]?.seconds ?? 0);
    const from = Math.max(fromSeconds, firstSeconds, toSeconds - plottedSeconds);
    return { fromSeconds: Math.min(from, toSeconds - leastSpanSeconds), toSeconds };
  }

  /** The history's means, and then the page's own readings. In a long span, those would only add noise at its end. */
  private samplesIn({ fromSeconds, toSeconds }: Span): Sample[] {
    const isIn = ({ seconds }: Sample): boolean => seconds >= fromSeconds && seconds <= toSeconds;
    const live = (toSeconds - fromSeconds <= liveSpanSeconds ? this.live : this.live.slice(-1)).filter(isIn);
    const recorded = (this.recorded?.samples ?? []).filter(
      (sample) => isIn(sample) && sample.seconds < (live[0]?.seconds ?? Infinity),
    );
    return [...recorded, ...live];
  }

  private showPlots(status: Status, range: Span, plotted: readonly GatewayStatus[], outages: readonly Outage[]): void {
    const span = this.plottedSpan(range);
    const samples = this.samplesIn(span);
    const { wans, gateways } = linksOf(status, plotted);
    const drawing = (links: readonly Link[], traces: Trace[]): Drawing => {
      const keys = new Set(links.map(({ key }) => key));
      const isOfLinks = (outage: Outage): boolean =>
        keys.has(outage.peer === undefined ? keyOf.wan(outage.name) : keyOf.gateway(outage));
      const bands = outages.filter((outage) => outage.kind === "stopped" || isOfLinks(outage)).map(spanOf);
      const shown = bands.filter(({ toSeconds }) => toSeconds >= span.fromSeconds);
      return {
        ...span,
        seconds: samples.map(({ seconds }) => seconds),
        traces,
        bands: shown,
        endsNow: samples.at(-1) === this.live.at(-1),
      };
    };
    const unlessNone = (links: readonly Link[], tracesOf: typeof lossTraces): Drawing | undefined =>
      links.length > 0 ? drawing(links, tracesOf(links, samples)) : undefined;
    const subjects = rateSubjects(status, gateways);
    showOptions(
      this.rateSubject,
      [...subjects.keys()].map((title) => [title, title]),
    );
    const rates = subjects.get(this.rateSubject.value)?.(samples);
    this.plots.wans.show(unlessNone(wans, roundTripTraces));
    this.plots.gateways.show(unlessNone(gateways, roundTripTraces));
    this.plots.loss.show(unlessNone([...wans, ...gateways], lossTraces));
    this.plots.rate.show(rates && drawing([], rates));

    const [from, to] = [span.fromSeconds, span.toSeconds].map((seconds) => dateTime(new Date(seconds * 1000)));
    const isCut = !this.site.value && status.gateways.filter(({ paths }) => paths.length > 0).length > plotted.length;
    const note = `plots from ${from ?? ""} to ${this.zoom ? (to ?? "") : "now"}${isCut ? `, of the ${plotted.length} worst gateways` : ""}`;
    const isTooOld = span.toSeconds < secondsOf(status.time) - plottedSeconds;
    show(part("history-span"), [new Text(isTooOld ? "figures are kept for only 24 hours" : note)]);
  }
}
