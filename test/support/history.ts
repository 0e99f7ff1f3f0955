import { HistoryFile } from "../../gateway/history/history-file.ts";
import { gatewaySubject, wanSubject } from "../../gateway/history/model.ts";
import { Recorder } from "../../gateway/history/recorder.ts";
import { reportHistory } from "../../gateway/history/report.ts";

export const [second, minute, hour, day] = [1000, 60_000, 3_600_000, 86_400_000];
export const noon = Date.parse("2026-03-01T12:00:00Z");

const link = (name) => ({ name, device: name, isUp: true, rttMs: 10, lossPercent: 0, kbps: 1000, sent: 0, lost: 0 });

/**
 * One run of a daemon's history, on a clock of its own, with the real file if `folder` is given. The site has two WANs,
 * and each gateway a path on both. A test changes `wans` and `peers`, and then calls `pass`.
 */
export class RecordedSite {
  nowMs = 500;
  logged = [];
  wans = ["net1", "net2"].map(link);
  peers;
  recorder;
  file;

  constructor({ folder = undefined, wallMs = noon, gateways = 1, periodMs = 2000 } = {}) {
    Object.assign(this, { epochMs: wallMs - this.nowMs, periodMs });
    this.peers = Array.from({ length: gateways }, (_, index) => ({ ...link(`shop${index}`), failovers: 0, active: 0 }));
    const clock = { nowMs: () => this.nowMs, wallMs: () => this.wallMs };
    this.recorder = new Recorder(clock, ({ message }) => this.logged.push(message));
    this.file = folder && new HistoryFile(folder, this.recorder);
  }

  get wallMs() {
    return this.epochMs + this.nowMs;
  }

  static async start(options = {}) {
    const site = new RecordedSite(options);
    await site.file?.save();
    return site;
  }

  async pass(ms) {
    this.observe();
    for (const endMs = this.nowMs + ms; this.nowMs < endMs;) {
      this.nowMs += this.periodMs;
      this.recorder.sample(this.samples());
      await this.file?.saveIfDue();
    }
  }

  /** Takes a WAN or a peer down for this long, and then lets `afterMs` pass. */
  async cut(one, ms, afterMs = 2000) {
    one.isUp = false;
    await this.pass(ms);
    one.isUp = true;
    await this.pass(afterMs);
  }

  async stop() {
    this.file.close();
    await this.file.save();
  }

  report(query = {}) {
    return reportHistory(this.recorder, { points: 360, ...query });
  }

  async outages(query = {}) {
    return (await this.report({ points: 0, ...query })).outages;
  }

  observe() {
    const best = this.wans.find(({ isUp }) => isUp);
    const wans = this.wans.map((wan) => ({
      name: wan.name,
      device: wan.device,
      family: "ipv4",
      state: wan.isUp ? "online" : "offline",
      reason: wan.isUp ? undefined : "there is no carrier",
      active: wan === best,
      policies: wan === best ? ["default"] : [],
    }));
    const members = wans.map(({ name, active }) => ({ wan: name, percent: active ? 100 : 0 }));
    const gateways = this.peers.map((peer) => {
      const areUp = this.wans.map((wan, id) => wan.isUp && peer.isUp && peer.deadPath !== id);
      const active = areUp.indexOf(true);
      if (active >= 0 && !areUp[peer.active]) peer.failovers++;
      if (active >= 0) peer.active = active;
      const paths = areUp.map((isUp, id) => ({
        id,
        wan: this.wans[id].device,
        state: isUp ? "up" : "down",
        active: id === active,
      }));
      const state = active < 0 ? "down" : areUp.includes(false) ? "degraded" : "up";
      return { ...this.namesOf(peer), state, reason: "no answer", failovers: peer.failovers, paths };
    });
    this.recorder.observe({ wans, policies: [{ name: "default", inUse: true, members }], gateways });
  }

  private namesOf({ name }) {
    return { name: `red-cloud-${name}`, namespace: "kubeslice-default", slice: "red", peer: name };
  }

  private samples() {
    const best = this.wans.find(({ isUp }) => isUp);
    const sample = (one, subject, isUp, { rttMs, lossPercent, name: way }) => {
      const probes = isUp ? this.periodMs / 200 : 0;
      one.sent += probes;
      one.lost += (probes * lossPercent) / 100;
      const delays = isUp ? { rttMs, trafficRttMs: rttMs + 5 } : {};
      const figures = { dropPercent: 0, sentKbps: one.kbps, receivedKbps: 2 * one.kbps, ...delays };
      return { subject, figures, isDown: !isUp, probes: { way, sent: one.sent, lost: Math.floor(one.lost) } };
    };
    return [
      ...this.wans.map((wan) =>
        Object.assign(sample(wan, wanSubject(wan.device, wan.name), wan.isUp, wan), { isCarrying: wan === best }),
      ),
      ...this.peers.map((peer) => {
        const wan = this.wans[peer.active];
        const own = { name: wan.name, rttMs: wan.rttMs + peer.rttMs, lossPercent: wan.lossPercent + peer.lossPercent };
        const measured = sample(peer, gatewaySubject(this.namesOf(peer)), peer.isUp && best !== undefined, own);
        return Object.assign(measured, { isCarrying: true, wan: wan.device, failovers: peer.failovers });
      }),
    ];
  }
}
