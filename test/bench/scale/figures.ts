import { changeFigures } from "./change.ts";
import { cutFigures } from "./cut.ts";
import { Estate } from "./estate.ts";
import { idleFigures } from "./idle.ts";
import { startFigures } from "./start.ts";

export async function* scaleFigures(newLab, size) {
  const estate = await Estate.build(await newLab(), size);
  await Promise.all(estate.peers.map((peer) => peer.start()));
  await estate.site.start(estate.flags);
  for (const figures of [idleFigures, changeFigures, cutFigures, startFigures]) {
    await estate.untilWhole();
    yield* figures(estate);
  }
}
