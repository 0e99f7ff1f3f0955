import type { Status } from "../status/types.ts";
import { byId, element, show, withAttributes } from "./dom.ts";
import { History } from "./history.ts";
import { Plot } from "./plot.ts";
import { gatewayLatencies, rates, wanLatencies } from "./points.ts";

/** The daemon keeps no history, so the plots begin when the page is opened. */
export class Plots {
  private readonly latencies = [
    { plot: new Plot(byId("wan-latency", HTMLElement)), history: new History(), points: wanLatencies },
    { plot: new Plot(byId("gateway-latency", HTMLElement)), history: new History(), points: gatewayLatencies },
  ];
  private readonly rate = new Plot(byId("rate", HTMLElement));
  private readonly subject = byId("rate-subject", HTMLSelectElement);
  private rates = new Map<string, History>();
  private last: Status | undefined;

  constructor() {
    this.subject.addEventListener("change", () => this.showRate());
  }

  add(status: Status): void {
    const seconds = Date.parse(status.time) / 1000;
    for (const { plot, history, points } of this.latencies) {
      history.add(seconds, points(status));
      plot.show(history);
    }
    const former = this.rates;
    this.rates = new Map();
    for (const [title, points] of rates(this.last, status)) {
      const history = former.get(title) ?? new History();
      history.add(seconds, points);
      this.rates.set(title, history);
    }
    this.last = status;

    const chosen = this.subject.value;
    show(
      this.subject,
      [...this.rates.keys()].map((value) => withAttributes(element("option", value), { value })),
    );
    if (this.rates.has(chosen) && this.subject.value !== chosen) this.subject.value = chosen;
    this.showRate();
  }

  private showRate(): void {
    this.rate.show(this.rates.get(this.subject.value) ?? new History());
  }
}
