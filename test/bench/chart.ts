// Draws docs/throughput.svg from the built-in engine's table in docs/benchmarks.md:  npx tsx test/bench/chart.ts
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const [width, rowHeight, top, barsLeft, barsWidth] = [720, 30, 44, 270, 380];

/** Plain forwarding is left out, as it is no tunnel. */
function rowsIn(page) {
  const section = page.split("## The built-in engine")[1].split("\n## ")[0];
  const table = /^\| Contender[^]*?\n\n/m.exec(section)[0].trim().split("\n").slice(2);
  return table
    .map((line) => line.split("|").map((cell) => cell.trim()))
    .map(([, name, rate]) => ({ name, rate, mbits: Number(rate.replaceAll(",", "")) }))
    .filter(({ name }) => name !== "plain forwarding");
}

export function drawChart() {
  const rows = rowsIn(readFileSync("docs/benchmarks.md", "utf8"));
  const most = Math.max(...rows.map(({ mbits }) => mbits));
  const bars = rows.flatMap(({ name, rate, mbits }, place) => {
    const [y, length] = [top + place * rowHeight, Math.round((barsWidth * mbits) / most)];
    return [
      `<text x="${barsLeft - 10}" y="${y + 15}" text-anchor="end">${name}</text>`,
      `<rect x="${barsLeft}" y="${y}" width="${length}" height="20" fill="${name.startsWith("built in") ? "#2563eb" : "#94a3b8"}"/>`,
      `<text x="${barsLeft + length + 8}" y="${y + 15}">${rate}</text>`,
    ];
  });
  const height = top + rows.length * rowHeight + 8;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="14" fill="#0f172a">`,
    `<rect width="100%" height="100%" fill="#fff"/>`,
    `<text x="16" y="26" font-weight="bold">One TCP stream through a tunnel, Mbit/s</text>`,
    ...bars,
    "</svg>\n",
  ].join("\n");
}

if (process.argv[1] === fileURLToPath(import.meta.url)) writeFileSync("docs/throughput.svg", drawChart());
