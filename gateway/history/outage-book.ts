import { Incident, quietMs } from "./incident.ts";
import { historyLimits, minuteMs, type Entry, type Fault, type FaultKind } from "./model.ts";

/** An outage that was going on at a stop goes on if its fault is back this soon after the start. */
const continuedWithinMs = minuteMs;

export interface BookHost {
  figuresBefore(entry: Entry): Entry["before"];
  /** A spell of loss or delay has begun or, if it has an end, ended. */
  onSpell(entry: Entry): void;
}

/** What must be written to bring the stored outages up to date. */
export interface BookChanges {
  entries: Entry[];
  /** The ids of those that have turned out to be part of another. */
  withdrawn: string[];
}

/** Makes outages of faults: one entry however often a fault returns, and none for a fault that another explains. */
export class OutageBook {
  /** An outage has begun or ended since the last `takeChanges`. */
  hasNews = false;
  /** By track. */
  private readonly open = new Map<string, Incident>();
  /** In the order of their closing. */
  private closed: Entry[] = [];
  private unsaved: Entry[] = [];
  /** The open entries as they were last given out, by id. */
  private saved = new Map<string, string>();
  private unfinished = new Map<string, Entry>();

  constructor(private readonly host: BookHost) {}

  /** `faults` are all that there are now of these kinds. */
  observe(kinds: readonly FaultKind[], faults: readonly Fault[], nowMs: number): void {
    this.closeOver(nowMs);
    const failing = new Set(faults.map(({ track }) => track));
    for (const [track, incident] of this.open)
      if (incident.isFailing && kinds.includes(incident.entry.kind) && !failing.has(track))
        this.recover(incident, nowMs);
    for (const fault of faults) {
      const incident = this.open.get(fault.track) ?? new Incident(fault, nowMs);
      this.open.set(fault.track, incident);
      this.hasNews ||= !incident.isFailing;
      incident.fail(fault, nowMs);
    }
    for (const incident of this.open.values()) if (!incident.isConfirmed) this.confirm(incident, nowMs);
    for (const incident of faults.flatMap(({ track, isPast }) => (isPast && this.open.get(track)) || []))
      this.recover(incident, nowMs);
    for (const incident of this.open.values()) {
      const { entry, isFailing, isLogged } = incident;
      if (entry.kind !== "poor" || !isFailing || isLogged || this.causesOf(incident, nowMs).length > 0) continue;
      incident.isLogged = true;
      this.host.onSpell(entry);
    }
  }

  entries(nowMs: number): Entry[] {
    return [...this.closed, ...this.openEntries(nowMs)];
  }

  get count(): number {
    return this.closed.length + this.open.size;
  }

  takeChanges(nowMs: number): BookChanges {
    const former = this.saved;
    const open = this.openEntries(nowMs);
    const closed = this.unsaved.splice(0);
    this.saved = new Map(open.map((entry) => [entry.id, JSON.stringify(entry)]));
    this.hasNews = false;
    return {
      entries: [...closed, ...open.filter(({ id }) => this.saved.get(id) !== former.get(id))],
      withdrawn: [...former.keys()].filter((id) => !this.saved.has(id) && !closed.some((entry) => entry.id === id)),
    };
  }

  /** Takes in the entries of earlier runs. `cutShort` are those that the last stop ended. */
  restore(finished: readonly Entry[], cutShort: readonly Entry[], mayContinue: boolean): void {
    this.closed = [...finished, ...cutShort, ...this.closed].slice(-historyLimits.outages);
    this.unsaved.push(...cutShort);
    if (!mayContinue) return;
    this.unfinished = new Map(cutShort.map((entry) => [entry.track, entry]));
    for (const incident of this.open.values()) if (incident.isConfirmed) this.continueEarlier(incident);
  }

  /** Forgets what ended before this time. */
  expire(beforeMs: number): void {
    const isKept = ({ endMs = Infinity }: Entry): boolean => endMs >= beforeMs;
    if (!this.closed.every(isKept)) this.closed = this.closed.filter(isKept);
  }

  private confirm(incident: Incident, nowMs: number): void {
    const { entry } = incident;
    if (!incident.hasLasted(nowMs)) return;
    const previous = this.closed.findLast(({ track }) => track === entry.track);
    incident.isRepeat = entry.startMs - (previous?.endMs ?? -Infinity) < quietMs.flapping;
    incident.isConfirmed = true;
    entry.before = this.host.figuresBefore(entry);
    this.continueEarlier(incident);
    this.hasNews = true;
  }

  private continueEarlier(incident: Incident): void {
    const { track, startMs } = incident.entry;
    const earlier = this.unfinished.get(track);
    this.unfinished.delete(track);
    if (!earlier || startMs > continuedWithinMs) return;
    this.closed = this.closed.filter((entry) => entry !== earlier);
    this.unsaved = this.unsaved.filter((entry) => entry !== earlier);
    incident.continueFrom(earlier);
  }

  private recover(incident: Incident, nowMs: number): void {
    incident.recover(nowMs);
    if (incident.isConfirmed) this.hasNews = true;
    else this.open.delete(incident.entry.track);
    if (incident.isLogged) this.host.onSpell(incident.entry);
    incident.isLogged = false;
  }

  /** The incidents that this one is part of. Empty if it is an outage of its own. */
  private causesOf(incident: Incident, nowMs: number): Incident[] {
    const causes = incident.explainedBy.map((tracks) =>
      tracks.map((track) => this.open.get(track)).find((other) => other?.spans(incident, nowMs)),
    );
    return causes.every((cause) => cause !== undefined) ? [...new Set(causes)] : [];
  }

  /** The confirmed incidents, each with its causes. */
  private explained(nowMs: number): Map<Incident, Incident[]> {
    const confirmed = [...this.open.values()].filter(({ isConfirmed }) => isConfirmed);
    return new Map(confirmed.map((incident) => [incident, this.causesOf(incident, nowMs)]));
  }

  private openEntries(nowMs: number): Entry[] {
    const explained = [...this.explained(nowMs)];
    const parts = new Map<Incident, Entry[]>(explained.map(([incident]) => [incident, []]));
    for (const [{ entry }, causes] of explained) for (const cause of causes) parts.get(cause)?.push(entry);
    return explained.flatMap(([incident, causes]) =>
      causes.length > 0 ? [] : incident.summary(parts.get(incident) ?? [], nowMs),
    );
  }

  /** Closes the incidents that have been quiet for long enough, and with each its parts. */
  private closeOver(nowMs: number): void {
    const over = new Set([...this.open.values()].filter((incident) => incident.isOver(nowMs)));
    if (over.size === 0) return;
    const explained = this.explained(nowMs);
    for (const cause of over) for (const [part, causes] of explained) if (causes.includes(cause)) over.add(part);
    for (const part of over) for (const cause of explained.get(part) ?? []) cause.absorb(part.entry);
    for (const incident of over) {
      this.open.delete(incident.entry.track);
      if (explained.get(incident)?.length === 0) this.close(incident.summary([], nowMs));
    }
  }

  /** A full book gives up the oldest entry of the track that has most, so one bad line cannot push out the others. */
  private close(entry: Entry): void {
    const { closed, unsaved } = this;
    closed.push(entry);
    // While the file cannot be read, nothing takes these.
    if (unsaved.push(entry) > historyLimits.outages) unsaved.shift();
    if (closed.length <= historyLimits.outages) return;
    const counts = new Map<string, number>();
    for (const { track } of closed) counts.set(track, (counts.get(track) ?? 0) + 1);
    const most = Math.max(...counts.values());
    closed.splice(
      closed.findIndex(({ track }) => counts.get(track) === most),
      1,
    );
  }
}
