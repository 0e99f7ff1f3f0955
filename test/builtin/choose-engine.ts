// Imported ahead of another test file, this has all of that file's daemons run on the built-in engine.
process.env.SLICEGATE_ENGINE = "builtin";
globalThis.isRepeat = true;
