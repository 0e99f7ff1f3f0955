import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import test from "ava";
import pino from "pino";
import * as z from "zod";
import { callControl, connectControl } from "../../gateway/control/client.ts";
import { controlCommand } from "../../gateway/control/protocol.ts";
import { ControlServer } from "../../gateway/control/server.ts";
import { SocketFile } from "../../gateway/control/socket-file.ts";
import { Failure } from "../../native/errors/failure.ts";

const double = controlCommand("double", z.number(), z.number());

function newFolder(t) {
  const parent = mkdtempSync(join(tmpdir(), "control-"));
  t.teardown(() => rmSync(parent, { recursive: true }));
  return join(parent, "longer-than-an-address-".repeat(6));
}

async function serve(t, folder, handler = (number) => 2 * number) {
  const server = new ControlServer(pino({ enabled: false }));
  server.handle(double, handler);
  const file = new SocketFile(folder, (socket) => server.accept(socket));
  t.teardown(() => file.stop());
  await file.start();
  return { server, file };
}

async function call(folder, request, command = double, onProgress = () => {}) {
  return callControl(await connectControl(folder), command, request, onProgress);
}

test("a command gives its progress and answer through a private socket, whatever the folder's length", async (t) => {
  const folder = newFolder(t);
  const { file } = await serve(t, folder, async (number, { progress }) => {
    progress("working");
    return 2 * number;
  });
  const told = [];
  t.is(await call(folder, 21, double, (message) => told.push(message)), 42);
  t.deepEqual(told, ["working"]);
  t.is(statSync(file.path).mode & 0o077, 0);
});

test("a refusal, a fault, a bad request and an unknown command each reach the user", async (t) => {
  const folder = newFolder(t);
  await serve(t, folder, (number) => {
    throw number === 1 ? new Failure("Not one.") : new TypeError("a bug");
  });
  await t.throwsAsync(call(folder, 1), { instanceOf: Failure, message: "Not one." });
  await t.throwsAsync(call(folder, 2), { instanceOf: Failure, message: "a bug" });
  await t.throwsAsync(call(folder, "3"), { message: /cannot read this "double"/ });
  await t.throwsAsync(call(folder, 3, { ...double, name: "halve" }), { message: /no command "halve"/ });
});

test("a client that leaves cancels its command, and hears of a daemon that stops", async (t) => {
  const folder = newFolder(t);
  const ends = [];
  const { server } = await serve(t, folder, (_, { signal, progress }) => {
    progress("waiting");
    ends.push(once(signal, "abort"));
    return ends.at(-1);
  });
  const leaving = await connectControl(folder);
  const left = callControl(leaving, double, 1, () => leaving.end());
  await t.throwsAsync(left, { message: /left before it answered/ });
  await ends[0];
  const stopped = call(folder, 1, double, () => server.stop());
  await t.throwsAsync(stopped, { message: /left before it answered/ });
});

test("a stale or lost file is replaced, and a running daemon's is left alone", async (t) => {
  const folder = newFolder(t);
  mkdirSync(folder);
  writeFileSync(join(folder, "control.sock"), "");
  const { file } = await serve(t, folder);
  rmSync(folder, { recursive: true });
  while (!existsSync(file.path)) await sleep(20);
  const second = await serve(t, folder, () => 0);
  t.regex(second.file.problems[0].message, /another daemon listens there/);
  t.is(await call(folder, 1), 2);
});
