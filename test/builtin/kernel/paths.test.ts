import "../choose-engine.ts";
import "../../kernel/paths.test.ts";
