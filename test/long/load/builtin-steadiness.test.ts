import "../../builtin/choose-engine.ts";
import "../../load/steadiness.test.ts";
