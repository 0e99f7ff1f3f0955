import ava from "ava";

/** One test of a file at a time. AVA's own `serial` option would also run one file at a time. */
export default ava.serial;
