import uPlot from "uplot";
import { element } from "./dom.ts";
import { clock, figure } from "./format.ts";
import type { History, Trace } from "./history.ts";

const heightPx = 160;
const minSpanSeconds = 30;
const paletteSize = 8;

/** A getter for a CSS colour. uPlot calls it at each drawing, so the plots follow a change between light and dark. */
function colour(name: string): () => string {
  return () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function colourName({ limit }: Pick<Trace, "limit">, index: number): string {
  return limit ? { ceiling: "bad", guarantee: "good" }[limit] : `line-${index % paletteSize}`;
}

function seriesOf({ label, limit }: Trace, index: number): uPlot.Series {
  return {
    ...(limit ? { dash: [5, 4], width: 1.25 } : { width: 1.75 }),
    stroke: colour(colourName({ limit }, index)),
    label,
    points: { show: false },
    // With no pointer over the plot, the legend has the latest figures.
    value(plot, _, place, pointed: number | null) {
      const value = plot.data[place]?.[pointed ?? plot.data[0].length - 1];
      return typeof value === "number" ? figure(value) : "–";
    },
  };
}

function optionsFor(traces: readonly Trace[], width: number): uPlot.Options {
  const axis = {
    stroke: colour("muted"),
    font: "11px system-ui, sans-serif",
    grid: { stroke: colour("border"), width: 1 },
    ticks: { show: false },
  };
  return {
    width,
    height: heightPx,
    padding: [8, 24, 0, 0],
    legend: { markers: { stroke: (_, place) => `var(--${colourName(traces[place - 1] ?? {}, place - 1)})` } },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - minSpanSeconds), last] },
      y: { range: (_, __, most) => [0, most > 0 ? most * 1.15 : 1] },
    },
    axes: [
      { ...axis, size: 24, space: 80, values: (_, ticks) => ticks.map((tick) => clock(new Date(tick * 1000))) },
      { ...axis, size: 42, space: 28 },
    ],
    series: [{}, ...traces.map(seriesOf)],
  };
}

/** A plot in a card, which is hidden while there is nothing to plot. */
export class Plot {
  private readonly frame = element("div.plot");
  private drawn: { plot: uPlot; labels: string } | undefined;

  constructor(private readonly card: HTMLElement) {
    card.append(this.frame);
    new ResizeObserver(() => this.drawn?.plot.setSize({ width: this.frame.clientWidth, height: heightPx })).observe(
      card,
    );
  }

  show({ seconds, traces }: History): void {
    this.card.hidden = traces.length === 0;
    const data: uPlot.AlignedData = [seconds, ...traces.map(({ values }) => values)];
    const labels = JSON.stringify(traces.map(({ label }) => label));
    if (this.drawn?.labels === labels) return this.drawn.plot.setData(data);
    this.drawn?.plot.destroy();
    this.drawn = this.card.hidden
      ? undefined
      : { plot: new uPlot(optionsFor(traces, this.frame.clientWidth), data, this.frame), labels };
  }
}
