// A network of sites. These parts share one lab, and each test sets the options that it needs, live. The last one removes
// a site's slice.
import "./topology/shares.ts";
import "./topology/relays.ts";
import "./topology/allow.ts";
import "./topology/exits.ts";
import "./topology/leaks.ts";
