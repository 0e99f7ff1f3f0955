import "../../builtin/choose-engine.ts";
import "../../load/sharing.test.ts";
