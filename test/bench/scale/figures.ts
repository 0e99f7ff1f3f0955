import { addSettings } from "../../support/paths.ts";
import { changeFigures } from "./change.ts";
import { withOwnCore } from "./cores.ts";
import { cutFigures } from "./cut.ts";
import { Estate, sizes } from "./estate.ts";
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

/** The cut at tenfold, with every site on the built-in engine. */
export async function* builtinCutFigures(newLab) {
  const lab = await newLab();
  yield* withOwnCore(async function* (onOwnCore) {
    const flags = ["--engine", "builtin"];
    const estate = await Estate.build(lab, sizes.tenfold);
    // The three peers share a core, so they probe slowly. They move when the measured site tells them of the cut.
    const paths = { probeIntervalMs: 500, idleIntervalMs: 2000, silenceMs: 5000, returnAfterMs: 0 };
    for (const peer of estate.peers) addSettings(peer, { paths });
    await Promise.all(estate.peers.map((peer) => peer.start(flags)));
    await estate.site.start([...estate.flags, ...flags], onOwnCore);
    await estate.untilWhole();
    yield* cutFigures(estate, 500);
  });
}
