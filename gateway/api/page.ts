import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { route, type Route } from "./route.ts";

/** Lets the page run its own script and style and ask its own origin, and nothing else. */
function securityPolicy(html: string): string {
  const digestOf = (tag: string): string => {
    const [, text = ""] = new RegExp(`<${tag}[^>]*>(.*?)</${tag}>`, "s").exec(html) ?? [];
    return `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
  };
  return [
    "default-src 'none'",
    `script-src ${digestOf("script")}`,
    `style-src ${digestOf("style")}`,
    "connect-src 'self'",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    // With this, the browser refuses to parse a string as markup, whatever the script does with a name.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join("; ");
}

/** It is open because a browser cannot send a token for a page. It is the same everywhere, and asks for the token. */
export const pageRoute: Route = route({
  path: "/",
  operationId: "getPage",
  summary: "The status, as a page",
  isOpen: true,
  responses: { 200: { description: "One file, with its script and style.", body: "text/html" } },
  async answer(_, reply) {
    // The build puts it beside the bundle.
    const html = await readFile(new URL("page.html", import.meta.url), "utf8");
    reply.type("text/html; charset=utf-8").header("content-security-policy", securityPolicy(html));
    return html;
  },
});
