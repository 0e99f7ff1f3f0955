import "../../builtin/choose-engine.ts";
import "../../support/distant-lines.ts";
import "../../load/lines.test.ts";
