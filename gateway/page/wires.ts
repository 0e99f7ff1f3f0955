import { show, withAttributes } from "./dom.ts";

/** In the order of painting. */
const looks = ["standby", "broken", "carrying"] as const;

/** Between two boxes, by their `data-key`. */
export interface Wire {
  from: string;
  to: string;
  look: (typeof looks)[number];
}

export function lookOf(isUp: boolean, isActive: boolean): Wire["look"] {
  if (!isUp) return "broken";
  return isActive ? "carrying" : "standby";
}

/** The browser lays the boxes out, and the wires follow. One whose end is not there, or not to the right, is left out. */
export function drawWires(canvas: SVGElement, boxes: HTMLElement, wires: readonly Wire[]): void {
  const origin = canvas.getBoundingClientRect();
  const places = new Map(
    [...boxes.querySelectorAll<HTMLElement>("[data-key]")].map((box) => [box.dataset.key, box.getBoundingClientRect()]),
  );
  const draw = ({ from, to, look }: Wire): SVGElement[] => {
    const [start, end] = [places.get(from), places.get(to)];
    if (!start || !end || end.left < start.right) return [];
    // Two paths may join the same boxes, and must not hide each other.
    const shift = { standby: 4, broken: -4, carrying: 0 }[look];
    const heightOf = ({ top, height }: DOMRect): number => top + height / 2 + shift - origin.top;
    const [left, right] = [start.right - origin.left, end.left - origin.left];
    const middle = (left + right) / 2;
    const d = `M${left} ${heightOf(start)}C${middle} ${heightOf(start)} ${middle} ${heightOf(end)} ${right} ${heightOf(end)}`;
    const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
    return [withAttributes(path, { d, class: look, "data-from": from, "data-to": to })];
  };
  show(
    canvas,
    looks.flatMap((look) => wires.filter((wire) => wire.look === look).flatMap(draw)),
  );
}
