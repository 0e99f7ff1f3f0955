// Services by name on a hub. These parts share one hub, and each goes on from where the last one ended.
import "./hub-services/exports.ts";
import "./hub-services/imports.ts";
import "./hub-services/variants.ts";
import "./hub-services/endings.ts";
