import ava from "ava";

/** One test of a file at a time. AVA's own `serial` option would also run one file at a time. */
export default ava.serial;

/** For a test in which the engine plays no part. It is not run again when test/builtin/ imports its file. */
export const testOnce = process.env.SLICEGATE_ENGINE ? () => undefined : ava.serial;
