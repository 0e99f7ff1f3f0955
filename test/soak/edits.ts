// What an operator does to a site's inputs. Each kind makes a step as test/soak/rounds.ts describes it.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { writeWhole } from "../../deploy/lab/site.ts";
import { flood } from "../support/flows.ts";
import { afterPass, editResources, readDocuments, writeDocuments } from "../support/lab.ts";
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
  const options = {
    uploadKbps: dice.pick([30_000, 100_000]),
    downloadKbps: dice.pick([undefined, 50_000, 200_000]),
    // The floor is above the run's load, so a stall of the machine that looks like a queue costs no packet.
    adaptive: dice.pick([false, { minPercent: 50 }]),
    metric: dice.pick([1, 2, 3]),
  };
  const apply = () => addSettings(site, ({ wans }) => Object.assign(wans[device], options));
  return { site, text: `${device} has ${JSON.stringify(options)}`, uses: ["settings"], apply };
}

/** One WAN goes over a budget. The site's other WAN must carry everything meanwhile, and so is not cut. */
function spendBudget({ sites }, dice) {
  const [site, device] = [dice.pick(sites), dice.pick(["net1", "net2"])];
  const uplink = site.wan(device);
  const budget = { monthlyMegabytes: 1, monthlyWarnPercent: dice.pick([1, 80]), monthStartDay: dice.pick([1, 15, 31]) };
  return {
    site,
    text: `${device} uses up ${JSON.stringify(budget)}`,
    uses: ["settings", "net1", "net2"],
    async apply() {
      // The watch for leaks has the usual port for itself.
      await flood(uplink.internet, uplink, { seconds: 0.5, kbps: 30_000, bytes: 1200, port: 19 });
      addSettings(site, ({ wans }) => Object.assign(wans[device], budget));
    },
    undo: () => addSettings(site, ({ wans }) => Object.assign(wans[device], { monthlyMegabytes: 1e6, metered: false })),
  };
}

/** Gives the slice one mode, and three classes the others. The apps' traffic is in one of them, or in none. */
function editMultipath(world, dice) {
  const { site, slice } = pickGateway(world, dice);
  const [multipath, ...others] = dice.shuffled(["failover", "balance", "resend", "duplicate"]);
  const ports = dice.shuffled([7000, 7001, 7002, 7003]);
  const classes = others.map((mode, index) => ({
    name: mode,
    destinationPort: ports[index],
    multipath: mode,
    fastLane: dice.pick([false, true]),
    onMetered: dice.pick(["withinBudget", "always"]),
  }));
  const write = (list) =>
    addSettings(site, ({ slices }) => Object.assign(slices[slice.name], { multipath, classes: list }));
  return {
    site,
    text: `${slice.name} has ${multipath}, and ${JSON.stringify(classes)}`,
    uses: ["settings"],
    apply: () => write(classes),
    // The modes stay. A fast lane's rate follows its path's WAN, which a fresh start may choose otherwise.
    undo: () => write(classes.map((one) => ({ ...one, fastLane: false }))),
  };
}

function removeSlice(world, dice) {
  const { site, slice } = pickGateway(world, dice);
  const file = resourceFile(site, slice);
  let text;
  return {
    site,
    text: `${slice.name} is removed, and then added`,
    uses: [slice.name, "memory"],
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

/** Takes every input away from a site, one after another in any order. Only the leak check holds meanwhile. */
function removeInputs(world, dice) {
  const site = dice.pick(world.sites);
  const slices = world.slices.filter(({ sites }) => sites.includes(site));
  const dropKind = (kind) => (file) =>
    writeDocuments(
      file,
      readDocuments(file).filter((document) => document.kind !== kind),
    );
  const empty = (file) => writeWhole(file, "");
  const removals = dice.shuffled([
    ["the settings", [site.files.settings], empty],
    ["the annotations", [site.files.annotations], empty],
    ["the gateways", slices.map((slice) => resourceFile(site, slice)), dropKind("WorkerSliceGateway")],
    ["the slices", slices.map((slice) => resourceFile(site, slice)), dropKind("WorkerSliceConfig")],
    ["the Secrets", slices.map(({ name }) => join(site.files.resources, `${name}.secrets.yaml`)), rmSync],
  ]);
  let texts;
  return {
    site,
    text: `it loses ${removals.map(([name]) => name).join(", ")}`,
    uses: [...slices.map(({ name }) => name), "settings", "annotations", "new keys", "memory"],
    async apply() {
      texts = new Map(removals.flatMap(([, files]) => files).map((file) => [file, readFileSync(file, "utf8")]));
      site.faults.hasNoInputs = true;
      for (const [, files, remove] of removals) {
        for (const file of files) remove(file);
        if (!site.faults.isStopped) await afterPass(site);
      }
    },
    undo() {
      for (const [file, text] of texts) writeWhole(file, text);
      site.faults.hasNoInputs = false;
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

export const edits = [editQos, editWan, editMultipath, spendBudget, removeSlice, removeInputs, newKeys, breakFile];
