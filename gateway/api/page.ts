import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { route, type Route } from "./route.ts";

/** A Content-Security-Policy that allows only the page's own script and style, and requests to its own origin. */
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

/**
 * Serves the status page. It needs no token, as a browser cannot send one for a page. The file holds no site data, and
 * its script asks the user for the token.
 */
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
