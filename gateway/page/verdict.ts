import type { Status } from "../status/types.ts";
import { counted } from "./format.ts";
import { worstFirst, type Tone } from "./tone.ts";

export interface Verdict {
  tone: Tone;
  headline: string;
  detail: string;
}

const maxNamed = 3;

function named(things: readonly { name: string }[]): string {
  const names = things.slice(0, maxNamed).map(({ name }) => name);
  return names.join(", ") + (things.length > maxNamed ? ` and ${things.length - maxNamed} more` : "");
}

function subject(noun: string, things: readonly { name: string }[]): string {
  return things.length === 1 ? `${noun} ${named(things)} is` : `${noun}s ${named(things)} are`;
}

function because([first, second]: readonly { name: string; reason?: string }[]): string {
  if (!first?.reason) return "";
  return `${second ? `${first.name}: ` : "Cause: "}${first.reason.replace(/\.$/, "")}. `;
}

/**
 * The banner: the most important fact about the site. A cause comes before its effects, so a WAN before the gateways
 * that run over it.
 */
export function verdictOn({ ready, interfaces, wans: allWans, gateways: allGateways, problems }: Status): Verdict {
  const wans = allWans.filter(({ state }) => state !== "disabled");
  const gateways = allGateways.filter(({ state }) => state !== "disabled");
  const offline = wans.filter(({ state }) => state === "offline");
  const disconnected = gateways.filter(({ paths }) => !paths.some(({ state }) => state === "up"));
  const unplugged = interfaces.filter(({ role, state }) => role !== "wan" && state !== "online");
  const degraded = gateways.filter(({ state }) => state === "degraded");
  const [worst] = worstFirst(problems, ({ severity }) => severity);
  const hasError = worst?.severity === "error";
  const counts = [
    wans.length > 0 ? `${wans.length - offline.length} of ${counted(wans.length, "WAN")} online` : "No WAN",
    gateways.length > 0
      ? `${gateways.length - disconnected.length} of ${counted(gateways.length, "gateway")} connected`
      : "no gateway",
  ].join(", ");
  const verdict = (tone: Tone, headline: string, cause: string = ""): Verdict => ({
    tone: hasError ? "bad" : tone,
    headline,
    detail: `${cause}${counts}.`,
  });

  if (!ready) return verdict("bad", "The inputs are not applied", worst && `${worst.message} `);
  if (offline.length > 0 && offline.length === wans.length)
    return verdict("bad", `${subject("WAN", offline)} offline, and no other is left`, because(offline));
  if (offline.length > 0) {
    const carrying = wans.filter(({ active, state }) => active && state === "online");
    const instead = carrying.length > 0 ? `; traffic takes ${named(carrying)}` : "";
    return verdict(
      disconnected.length > 0 ? "bad" : "warn",
      `${subject("WAN", offline)} offline${instead}`,
      because(offline),
    );
  }
  if (disconnected.length > 0)
    return verdict("bad", `${subject("Gateway", disconnected)} not connected`, because(disconnected));
  if (unplugged.length > 0) return verdict("bad", `${subject("Interface", unplugged)} not online`, because(unplugged));
  if (hasError) return verdict("bad", `${worst.object} has an error`, `${worst.message} `);
  if (degraded.length > 0) return verdict("warn", `${subject("Gateway", degraded)} degraded`, because(degraded));
  return worst
    ? verdict("warn", `Working, with ${counted(problems.length, "warning")}`)
    : verdict("good", "All is well");
}
