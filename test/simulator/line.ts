// A fluid model of a line with a modem's queue in each direction, our shaper, and senders. It runs the rate controller.
import { attentionOf, nextState, pauseMs } from "../../tc/adaptive/controller.ts";
import { firstState } from "../../tc/adaptive/state.ts";
import { Random } from "./random.ts";

const directions = ["upload", "download"];
const opposite = { upload: "download", download: "upload" };
const stepMs = 5;
const segmentBits = 12_000;
const streams = 4;
/** Acknowledgements, as a share of the data that they answer. */
const ackShare = 0.025;
const shaperQueueMs = { upload: 20, download: 5 };
const trackerIntervalMs = 200;

/** Rates in kbit/s are bits in a ms. */
class Queue {
  bits = 0;
  lossShare = 0;

  /** Passes one step's bits, and returns the rate that leaves. */
  pass(inKbps, kbps, limitBits) {
    const heldBits = this.bits + inKbps * stepMs;
    const outBits = Math.min(heldBits, kbps * stepMs);
    this.bits = Math.min(limitBits, heldBits - outBits);
    this.lossShare = inKbps > 0 ? (heldBits - outBits - this.bits) / (inKbps * stepMs) : 0;
    return outBits / stepMs;
  }
}

/** Some cubic streams, as one window. */
class Tcp {
  windowBits = streams * 4 * segmentBits;
  lostMs = undefined;

  sendKbps(nowMs, roundTripMs, lossShare) {
    const sinceMs = nowMs - (this.lostMs ?? -Infinity);
    if (lossShare > 0 && sinceMs > roundTripMs) {
      this.windowBits *= 1 - 0.3 * (lossShare > 0.1 ? 1 : 1 / streams);
      this.lostMs = nowMs;
    } else if (this.lostMs === undefined) this.windowBits *= 1 + stepMs / roundTripMs / 2;
    else {
      const cubic = (1.2 * (Math.max(0, sinceMs - 1000) / 1000) ** 2) / 1000;
      this.windowBits += stepMs * streams * segmentBits * Math.max(0.53 / roundTripMs, cubic);
    }
    return this.windowBits / roundTripMs;
  }
}

class Side {
  modem = new Queue();
  shaper = new Queue();
  tcp = new Tcp();
  /** As the WAN device counts them: after the shaper on the way up, and before it on the way down. */
  bytes = 0;
  kbps = 0;

  constructor(direction, statedKbps) {
    this.direction = direction;
    this.bufferBits = statedKbps * 300;
  }

  step(nowMs, { load = 0, ackKbps, pathMs, lineKbps, rateKbps }) {
    const { modem, shaper, direction } = this;
    const lossShare = Math.max(modem.lossShare, shaper.lossShare);
    const dataKbps = load === "tcp" ? this.tcp.sendKbps(nowMs, pathMs + shaper.bits / rateKbps, lossShare) : load;
    const limitBits = Math.max(4 * segmentBits, rateKbps * shaperQueueMs[direction]);
    const isUp = direction === "upload";
    const sentKbps = dataKbps + ackKbps;
    const countedKbps = isUp
      ? shaper.pass(sentKbps, rateKbps, limitBits)
      : modem.pass(sentKbps, lineKbps, this.bufferBits);
    this.bytes += (countedKbps * stepMs) / 8;
    this.kbps = isUp
      ? modem.pass(countedKbps, lineKbps, this.bufferBits)
      : shaper.pass(countedKbps, rateKbps, limitBits);
  }

  get wholePacketBytes() {
    return 1500 * Math.floor(this.bytes / 1500);
  }
}

/**
 * `trace(ms)` gives the moment's `routeMs`, and each direction's `lineKbps` and `load`: "tcp", a fixed rate in kbit/s, or
 * nothing. With `unanswered`, the target ignores that share of the probes. It is asked, and a sample is returned, for each
 * 50 ms. With `trackerOnlyMs` there are no extra probes, and the tracker has that interval.
 */
export function playLine({
  seed,
  statedKbps,
  seconds,
  trace,
  jitterMs = 0,
  lossShare = 0,
  isMetered = false,
  trackerOnlyMs,
}) {
  const random = new Random(seed);
  const limits = { fullKbps: { upload: statedKbps.upload, download: 0.95 * statedKbps.download }, leastShare: 0.1 };
  const [upload, download] = directions.map((direction) => new Side(direction, statedKbps[direction]));
  const sides = { upload, download };
  const samples = [];
  let [state, moment, dueMs, isIdle] = [firstState, trace(0), random.below(100) * stepMs, true];
  let [underWay, probes, lostBefore] = [[], 0, 0];

  const sendProbe = (sentMs, pathMs) => {
    if (
      [moment.unanswered ?? lossShare, upload.modem.lossShare, download.modem.lossShare].some((share) =>
        random.chance(share),
      )
    )
      lostBefore++;
    else {
      underWay.push({ sentMs, roundTripMs: pathMs + random.next() * (jitterMs + 1), lostBefore });
      lostBefore = 0;
    }
  };
  const observe = (atMs, pathMs) => {
    const answered = underWay.filter(({ sentMs, roundTripMs }) => sentMs + roundTripMs <= atMs);
    underWay = underWay.filter((one) => !answered.includes(one));
    const counts = { atMs, upload: upload.wholePacketBytes, download: download.wholePacketBytes };
    state = nextState(state, { counts, delays: isIdle ? answered.slice(-1) : answered }, limits);
    const attention = attentionOf(state, limits);
    isIdle = attention === "idle" || trackerOnlyMs !== undefined;
    if (!isIdle) sendProbe(atMs, pathMs);
    probes += Number(!isIdle);
    dueMs = atMs + pauseMs(attention, isMetered);
  };

  for (let ms = 0; ms < seconds * 1000; ms += stepMs) {
    const { routeMs, lineKbps, load } = moment;
    const queuedMs = upload.modem.bits / lineKbps.upload + download.modem.bits / lineKbps.download;
    const pathMs = routeMs + queuedMs;
    for (const one of directions) {
      const ackKbps = load[opposite[one]] === "tcp" ? ackShare * sides[opposite[one]].kbps : 0;
      const rateKbps = limits.fullKbps[one] * state.rates[one].share;
      sides[one].step(ms, { load: load[one], ackKbps, pathMs, lineKbps: lineKbps[one], rateKbps });
    }
    if (isIdle && ms % (trackerOnlyMs ?? trackerIntervalMs) === 0) sendProbe(ms, pathMs);
    if (ms >= dueMs) observe(ms, pathMs);
    if (ms % 50 > 0) continue;
    const [up, down] = directions.map((one) => ({ share: state.rates[one].share, kbps: sides[one].kbps }));
    samples.push({ ms, queuedMs, probes, upload: up, download: down, phase: state.phase.name });
    moment = trace(ms);
  }
  return samples;
}
