// Imported ahead of test/long/load/lines.test.ts, this gives its line a longer round trip.
globalThis.lineRoundTripMs = 60;
