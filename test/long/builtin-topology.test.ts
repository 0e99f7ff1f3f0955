import "../builtin/choose-engine.ts";
import "../kernel/topology.test.ts";
