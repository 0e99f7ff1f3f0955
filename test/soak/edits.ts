// What an operator does to a site's inputs. Each kind makes a step as test/soak/rounds.ts describes it.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { writeWhole } from "../../deploy/lab/site.ts";
import { editResources } from "../support/lab.ts";
import { addSettings } from "../support/paths.ts";
import { pairSlice } from "./world.ts";

const resourceFile = (site, slice) => join(site.files.resources, `${slice.name}.yaml`);

function pickGateway({ slices }, dice) {
  const slice = dice.pick(slices);
  return { slice, site: dice.pick(slice.sites) };
}

function editQos(world, dice) {
  const { site, slice } = pickGateway(world, dice);
  const qos = {
    bandwidthCeilingKbps: dice.pick([0, 5000, 20_000, 50_000]),
    bandwidthGuaranteedKbps: dice.pick([0, 1000, 5000]),
    priority: dice.below(4),
    dscpClass: dice.pick(["Default", "AF11", "EF"]),
  };
  const edit = ({ spec }) => Object.assign(spec.qosProfileDetails, qos);
  const apply = () => editResources(site, "WorkerSliceConfig", edit, slice.name);
  return { site, text: `${slice.name}'s QoS is ${Object.values(qos).join(", ")}`, uses: [slice.name], apply };
}

function editWan({ sites }, dice) {
  const [site, device] = [dice.pick(sites), dice.pick(["net1", "net2"])];
  const options = { uploadKbps: dice.pick([30_000, 100_000]), metric: dice.pick([1, 2, 3]) };
  const apply = () => addSettings(site, ({ wans }) => Object.assign(wans[device], options));
  return { site, text: `${device} has ${JSON.stringify(options)}`, uses: ["settings"], apply };
}

function removeSlice(world, dice) {
  const { site, slice } = pickGateway(world, dice);
  const file = resourceFile(site, slice);
  let text;
  return {
    site,
    text: `${slice.name} is removed, and then added`,
    // Without a subnet to route by, only the filter keeps the slice's device closed.
    uses: [slice.name, "lone filter"],
    apply() {
      text = readFileSync(file, "utf8");
      rmSync(file);
      site.faults.removedSlices.add(slice.name);
    },
    undo() {
      writeWhole(file, text);
      site.faults.removedSlices.delete(slice.name);
    },
  };
}

/** One end gets them, and the other when the round ends. */
function newKeys(world, dice) {
  const { site, slice } = pickGateway(world, dice);
  const out = join(world.lab.folder, `keys-${slice.name}`);
  const name = `${slice.name}.secrets.yaml`;
  const giveTo = (end) => writeWhole(join(end.files.resources, name), readFileSync(join(out, end.name, name), "utf8"));
  return {
    site,
    text: `new keys for ${slice.name}`,
    uses: ["new keys", "memory"],
    apply: async () => (await pairSlice(world.lab, slice, out), giveTo(site)),
    undo: () => giveTo(slice.sites.find((end) => end !== site)),
  };
}

function breakFile(world, dice) {
  const { site, slice } = pickGateway(world, dice);
  const [name, file] = dice.pick([
    [slice.name, resourceFile(site, slice)],
    ["settings", site.files.settings],
    ["annotations", site.files.annotations],
  ]);
  const junk = dice.pick(["{ broken", "\tkind: [\n", "\0\0\0"]);
  let text;
  return {
    site,
    text: `the file of ${name} is ${JSON.stringify(junk)}`,
    uses: [name, "memory"],
    apply() {
      text = readFileSync(file, "utf8");
      writeFileSync(file, junk);
    },
    undo: () => writeWhole(file, text),
  };
}

export const edits = [editQos, editWan, removeSlice, newKeys, breakFile];
