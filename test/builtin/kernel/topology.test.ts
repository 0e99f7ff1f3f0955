import "../choose-engine.ts";
import "../../kernel/topology.test.ts";
