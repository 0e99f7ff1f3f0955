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

/**
 * Draws the wires between boxes that the browser has laid out. A wire is left out if a box is missing, or if its end is
 * not to the right of its start.
 */
export function drawWires(canvas: SVGElement, boxes: HTMLElement, wires: readonly Wire[]): void {
  const origin = canvas.getBoundingClientRect();
  const places = new Map(
    [...boxes.querySelectorAll<HTMLElement>("[data-key]")].map((box) => [box.dataset.key, box.getBoundingClientRect()]),
  );
  const draw = ({ from, to, look }: Wire): SVGElement[] => {
    const start = places.get(from);
    const end = places.get(to);
    if (!start || !end || end.left < start.right) return [];
    // Two paths may join the same boxes, and must not hide each other.
    const shift = { standby: 4, broken: -4, carrying: 0 }[look];
    const heightOf = ({ top, height }: DOMRect): number => top + height / 2 + shift - origin.top;
    const left = start.right - origin.left;
    const right = end.left - origin.left;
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
