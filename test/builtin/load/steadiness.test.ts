import "../choose-engine.ts";
import "../../load/steadiness.test.ts";
