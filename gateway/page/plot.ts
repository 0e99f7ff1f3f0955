import uPlot from "uplot";
import { element } from "./dom.ts";
import { dateTime, figure } from "./format.ts";
import { tickLabels, timeTicks } from "./time-axis.ts";
import type { Tone } from "./tone.ts";
import type { Trace } from "./traces.ts";

const heightPx = 150;
/** A finger never leaves the plot as a pointer does, so the figures that it has picked go after this long. */
const tapMs = 4000;

const looks: Record<Trace["look"], uPlot.Series> = {
  first: { width: 1.75 },
  second: { width: 1.25, dash: [2, 2] },
  limit: { width: 1.25, dash: [5, 4] },
};

export interface Span {
  fromSeconds: number;
  toSeconds: number;
}

export interface Drawing extends Span {
  seconds: number[];
  traces: Trace[];
  /** The outages, which are shaded. */
  bands: (Span & { tone: Tone })[];
  /** The last values are those of the latest status. */
  endsNow: boolean;
}

/** A getter for a CSS colour. uPlot calls it at each drawing, so the plots follow a change between light and dark. */
function colour(name: string): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function seriesOf(trace: Trace): uPlot.Series {
  return {
    ...looks[trace.look],
    stroke: colour(trace.colour),
    label: trace.label,
    points: { show: false },
    // With no pointer over the plot, the legend has the last figures.
    value(plot, _, place, pointed: number | null) {
      const value = plot.data[place]?.[pointed ?? plot.data[0].length - 1];
      return typeof value === "number" ? figure(value) : "–";
    },
  };
}

/** The top of the scale. A limit far above the figures would flatten them, and is then only in the legend. */
function topOf(traces: readonly Trace[]): number {
  const peakOf = ({ values }: Trace): number => Math.max(0, ...values.map((value) => value ?? 0));
  const measured = Math.max(0, ...traces.filter(({ look }) => look !== "limit").map(peakOf));
  const top = Math.max(0, ...traces.map(peakOf).filter((peak) => peak <= 4 * measured));
  return top > 0 ? top * 1.15 : 1;
}

function shade(plot: uPlot, bands: Drawing["bands"]): void {
  const { ctx, bbox } = plot;
  const place = (seconds: number): number =>
    Math.min(bbox.left + bbox.width, Math.max(bbox.left, plot.valToPos(seconds, "x", true)));
  const fills = new Map([...new Set(bands.map(({ tone }) => tone))].map((tone) => [tone, colour(tone)()]));
  ctx.save();
  ctx.globalAlpha = 0.16;
  for (const { fromSeconds, toSeconds, tone } of bands) {
    ctx.fillStyle = fills.get(tone) ?? "";
    ctx.fillRect(
      place(fromSeconds),
      bbox.top,
      Math.max(2 * devicePixelRatio, place(toSeconds) - place(fromSeconds)),
      bbox.height,
    );
  }
  ctx.restore();
}

/** A plot in a card. Under it, a line says of what time the legend's figures are. */
export class Plot {
  private readonly frame = element("div.plot");
  private readonly moment = element("small.moment");
  private drawing: Drawing = { fromSeconds: 0, toSeconds: 1, seconds: [], traces: [], bands: [], endsNow: false };
  private drawn: { plot: uPlot; lines: string } | undefined;
  private tapEnd: number | undefined;

  /** `onZoom` gets a span that the user has dragged over. */
  constructor(
    private readonly card: HTMLElement,
    private readonly onZoom: (span: Span) => void,
  ) {
    card.append(this.frame, this.moment);
    new ResizeObserver(() => this.drawn?.plot.setSize({ width: this.frame.clientWidth, height: heightPx })).observe(
      card,
    );
    for (const type of ["pointerdown", "pointermove"] as const)
      this.frame.addEventListener(type, ({ pointerType, target, clientX }) => {
        if (pointerType === "touch" && target === this.drawn?.plot.over) this.touch(clientX);
      });
    // The mouse events that a browser makes of a tap would pin the cursor again. A tap on the legend must still click.
    this.frame.addEventListener("touchend", (event) => {
      if (event.cancelable && event.target === this.drawn?.plot.over) event.preventDefault();
    });
  }

  /** Hides the card if there is no drawing. */
  show(drawing: Drawing | undefined): void {
    this.card.hidden = !drawing;
    if (!drawing) return;
    this.drawing = drawing;
    const { seconds, traces } = drawing;
    const data: uPlot.AlignedData = [seconds, ...traces.map(({ values }) => values)];
    const lines = JSON.stringify(traces.map((trace) => [trace.label, trace.colour]));
    this.card.classList.toggle("empty", traces.length === 0);
    if (this.drawn?.lines === lines) return this.drawn.plot.setData(data);
    this.drawn?.plot.destroy();
    this.drawn = traces.length > 0 ? { plot: new uPlot(this.options(), data, this.frame), lines } : undefined;
  }

  private touch(clientX: number): void {
    const plot = this.drawn?.plot;
    plot?.setCursor({ left: Math.max(0, clientX - plot.over.getBoundingClientRect().left), top: 1 });
    clearTimeout(this.tapEnd);
    this.tapEnd = window.setTimeout(() => this.drawn?.plot.setCursor({ left: -10, top: -10 }), tapMs);
  }

  private showMoment({ cursor }: uPlot): void {
    const { seconds, endsNow } = this.drawing;
    const index = cursor.idx ?? seconds.length - 1;
    const isLatest = endsNow && index === seconds.length - 1;
    const shown = seconds[index];
    this.moment.textContent =
      shown === undefined ? "" : `${isLatest ? "latest," : "earlier, at"} ${dateTime(new Date(shown * 1000))}`;
    this.moment.classList.toggle("past", !isLatest);
  }

  private zoom(plot: uPlot): void {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width > 8) this.onZoom({ fromSeconds: plot.posToVal(left, "x"), toSeconds: plot.posToVal(left + width, "x") });
  }

  private options(): uPlot.Options {
    const { traces } = this.drawing;
    const axis = {
      stroke: colour("muted"),
      font: "11px system-ui, sans-serif",
      grid: { stroke: colour("border"), width: 1 },
      ticks: { show: false },
    };
    const markers: uPlot.Legend.Markers = {
      stroke: (_, place) => `var(--${traces[place - 1]?.colour ?? "muted"})`,
      dash: (_, place) => ({ first: "solid", second: "dotted", limit: "dashed" })[traces[place - 1]?.look ?? "first"],
    };
    return {
      width: this.frame.clientWidth,
      height: heightPx,
      padding: [8, 22, 0, 0],
      legend: { markers },
      cursor: { y: false, drag: { x: true, y: false, setScale: false }, bind: { dblclick: () => null } },
      scales: {
        x: { range: () => [this.drawing.fromSeconds, this.drawing.toSeconds] },
        y: { range: (plot) => [0, topOf(this.drawing.traces.filter((_, index) => plot.series[index + 1]?.show))] },
      },
      axes: [
        {
          ...axis,
          size: 24,
          space: 1,
          splits: ({ bbox }, _, from, to) => timeTicks(from, to, bbox.width / devicePixelRatio),
          values: (_, ticks) => tickLabels(ticks),
        },
        { ...axis, size: 42, space: 28 },
      ],
      series: [{}, ...traces.map(seriesOf)],
      hooks: {
        drawClear: [(plot) => shade(plot, this.drawing.bands)],
        draw: [(plot) => this.showMoment(plot)],
        setCursor: [(plot) => this.showMoment(plot)],
        setSelect: [(plot) => this.zoom(plot)],
      },
    };
  }
}
