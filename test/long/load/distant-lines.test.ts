import "../../builtin/choose-engine.ts";
import "../../support/distant-lines.ts";
import "./lines.test.ts";
