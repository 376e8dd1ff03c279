import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";

import {
  NameTakenError,
  NoInterpreterError,
  NotFoundError,
  Sandbox,
  SandboxNotRunningError,
  SandboxPausedError,
  Snapshot,
} from "pinfold";

import { sh, thrown } from "./support/stack.js";
import { until } from "./support/until.js";

test("a sandbox is found by id, name and label, and is released with its scope", async () => {
  const labels = { test: "a=b c" };
  let again: Sandbox;
  {
    await using box = await Sandbox.create({ name: "named", labels, budget: { cost_usd: 0.1 }, idempotencyKey: "k" });
    assert.deepEqual([box.info.state, box.info.budget?.cost_usd], ["running", 0.1]);
    assert.equal((await thrown(NameTakenError, Sandbox.create({ name: "named" }))).problem.existing_id, box.id);
    assert.deepEqual(
      (await Sandbox.list({ labels, state: ["running", "paused"] })).map(({ id }) => id),
      [box.id],
    );
    assert.equal((await box.update({ ttl_seconds: 1234 })).ttl_seconds, 1234);
    again = await Sandbox.connect("named");
    assert.equal(again.id, box.id);
    assert.equal(await sh((await Sandbox.list({ labels }))[0] ?? assert.fail(), "echo listed"), "listed\n");
    assert.match((await box.preview(8000, { ttl_seconds: 60 })).url, /^http/);
  }
  await until("it has stopped", async () => (await Sandbox.list({ labels, state: "stopped" }))[0]);
  assert.equal((await thrown(SandboxNotRunningError, again.run("true"))).problem.stop_reason, "released");
  assert.equal((await again.refresh()).stop_reason, "released");
  await again.release();
  assert.equal((await Sandbox.connect("named")).id, again.id);
  assert.ok((await thrown(NotFoundError, Sandbox.connect("never-made"))).requestId);
});

test("a pause, a fork and a snapshot keep files and processes", async () => {
  await using box = await Sandbox.create();
  const other = await Sandbox.connect(box.id);
  await box.files.write("state", "saved");
  const waiting = await box.start("cat", { stdin: true });
  assert.equal((await box.pause()).state, "paused");
  await thrown(SandboxPausedError, other.run("true"));
  assert.equal((await box.resume()).state, "running");
  assert.ok(box.isDirect);
  assert.equal(await sh(other, "cat state"), "saved");

  await using fork = (await box.fork({ count: 1 }))[0] ?? assert.fail();
  assert.equal(fork.info.forked_from, box.id);
  assert.equal((await fork.command(waiting.id).poll()).status, "running");

  const snapshot = await box.snapshot({ kind: "disk", name: "kept" });
  const { id } = snapshot;
  assert.deepEqual(
    (await Snapshot.list({ sandbox_id: box.id, name: "kept" })).map(({ info }) => info),
    [(await Snapshot.get(id)).info],
  );
  await using restored = await Sandbox.create({ snapshot: id });
  assert.equal(await restored.files.readText("state"), "saved");
  await snapshot.delete();
  await thrown(NotFoundError, Snapshot.get(id));
});

test("base has no interpreter", async () => {
  await using box = await Sandbox.create();
  assert.match((await thrown(NoInterpreterError, box.runCode("1"))).message, /code-interpreter/);
  await thrown(NoInterpreterError, box.contexts.list());
  await thrown(NoInterpreterError, box.contexts.restart());
});

test("the browser's address leads to its port, and hides its key", async () => {
  await using box = await Sandbox.create();
  const { url, headers } = box.cdp();
  assert.match(url, /^ws:.*\/ports\/9222\/$/);
  const reply = await fetch(url.replace("ws", "http"), { headers });
  assert.match(await reply.text(), /port_unreachable/);
  assert.doesNotMatch(inspect(box.cdp()) + JSON.stringify(box.cdp()), /Bearer/);
});
