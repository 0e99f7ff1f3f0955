import ava from "ava";

/** One test of a file at a time. AVA's own `serial` option would also run one file at a time. */
export default ava.serial;

/** For a test in which the engine plays no part. It is not run again when its file is repeated on the built-in engine. */
export const testOnce = globalThis.isRepeat ? () => undefined : ava.serial;
