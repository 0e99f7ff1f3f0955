import "../../builtin/choose-engine.ts";
import "../../load/qos.test.ts";
