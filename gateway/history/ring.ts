import { figureNames, type Figures } from "./model.ts";

export const codesPerSlot = figureNames.length;
/** On this logarithmic scale 16 bits hold 0.01 to 100,000,000, to within 0.02 %. */
const codesPerFactorOfE = 2800;
const unitsPerValue = 100;

/** The code 0 stands for no value. */
function encode(value: number): number {
  return Math.min(0xffff, 1 + Math.round(codesPerFactorOfE * Math.log1p(unitsPerValue * Math.max(0, value))));
}

function decode(code: number): number {
  return Math.expm1((code - 1) / codesPerFactorOfE) / unitsPerValue;
}

/** The means of one subject's figures over equal slots of time. Slot number N begins at N × `stepMs`, and may be negative. */
export class Ring {
  newest = -Infinity;
  private readonly codes: Uint16Array;
  /** Of the newest slot: each figure's sum over time, and then each one's time. */
  private readonly sums = new Float64Array(2 * codesPerSlot);

  constructor(
    readonly stepMs: number,
    private readonly slots: number,
  ) {
    this.codes = new Uint16Array(slots * codesPerSlot);
  }

  /** The figures held from `fromMs` to `toMs`, which must follow the last call's. */
  add(figures: Figures, fromMs: number, toMs: number): void {
    const { stepMs, sums, codes } = this;
    for (let slot = Math.floor(fromMs / stepMs); slot * stepMs < toMs; slot++) {
      const heldMs = Math.min(toMs, (slot + 1) * stepMs) - Math.max(fromMs, slot * stepMs);
      this.advanceTo(slot);
      figureNames.forEach((name, figure) => {
        const value = figures[name];
        if (value === undefined || heldMs <= 0) return;
        const sum = (sums[figure] = (sums[figure] ?? 0) + value * heldMs);
        const totalMs = (sums[codesPerSlot + figure] = (sums[codesPerSlot + figure] ?? 0) + heldMs);
        codes[this.offsetOf(slot) + figure] = encode(sum / totalMs);
      });
    }
  }

  /** `figure` is an index into `figureNames`. */
  valueAt(slot: number, figure: number): number | undefined {
    const code = this.has(slot) ? this.codes[this.offsetOf(slot) + figure] : 0;
    return code ? decode(code) : undefined;
  }

  /** Copies a slot's codes into `bytes`, little-endian. */
  store(slot: number, bytes: Buffer, at: number): void {
    if (!this.has(slot)) return;
    const offset = this.offsetOf(slot);
    for (let figure = 0; figure < codesPerSlot; figure++)
      bytes.writeUInt16LE(this.codes[offset + figure] ?? 0, at + 2 * figure);
  }

  /** The reverse of `store`. */
  restore(slot: number, bytes: Buffer, at: number): void {
    this.advanceTo(slot);
    if (!this.has(slot)) return;
    const offset = this.offsetOf(slot);
    for (let figure = 0; figure < codesPerSlot; figure++)
      this.codes[offset + figure] = bytes.readUInt16LE(at + 2 * figure);
  }

  private has(slot: number): boolean {
    return slot <= this.newest && slot > this.newest - this.slots;
  }

  private offsetOf(slot: number): number {
    return (((slot % this.slots) + this.slots) % this.slots) * codesPerSlot;
  }

  private advanceTo(slot: number): void {
    if (slot <= this.newest) return;
    const isNew = this.newest === -Infinity;
    for (let reused = Math.max(this.newest, slot - this.slots) + 1; !isNew && reused <= slot; reused++)
      this.codes.fill(0, this.offsetOf(reused), this.offsetOf(reused) + codesPerSlot);
    this.sums.fill(0);
    this.newest = slot;
  }
}
