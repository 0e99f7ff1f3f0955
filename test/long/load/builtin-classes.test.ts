import "../../builtin/choose-engine.ts";
import "./classes.test.ts";
