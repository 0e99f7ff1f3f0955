import "../choose-engine.ts";
import "../../kernel/restarts.test.ts";
