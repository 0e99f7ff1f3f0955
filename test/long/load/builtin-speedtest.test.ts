import "../../builtin/choose-engine.ts";
import "./speedtest.test.ts";
