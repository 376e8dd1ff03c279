import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { NotFoundError, Sandbox, Task } from "pinfold";

import { Proxy } from "./support/proxy.js";
import { collect, scratch, thrown } from "./support/stack.js";

test("a task's log survives cuts, and its artifacts outlive it", async (t) => {
  const [proxy, to] = [await Proxy.start(t), scratch(t)];
  const steps = [{ command: "mkdir out; seq -f é%g 100 | tee out/numbers" }, { command: "exit 3" }];
  const task = await Task.create({ name: "counting", steps, artifacts: ["out/**"], client: proxy.client() });
  proxy.meddle = () => ({ cutAfter: 201 });
  const log = (await collect(task.logs())).join("");
  const ended = await task.wait();
  assert.deepEqual([ended.state, ended.steps[1]?.exit_code], ["failed", 3]);
  assert.ok(proxy.calls(/logs$/).length > 1);

  const again = await Task.get(task.id);
  assert.equal((await collect(again.logs({ follow: false }))).join(""), log);
  assert.equal((await again.artifacts.download(to)).files, 1);
  assert.ok(log.includes(readFileSync(join(to, "out/numbers"), "utf8")));
  const listed = await Task.list({ name: "counting", state: "failed" });
  assert.deepEqual(
    listed.map(({ info }) => info.id),
    [task.id],
  );
  assert.deepEqual((await listed[0]?.refresh())?.steps, again.info.steps);
});

test("a task is cancelled in mid-step", async () => {
  const task = await Task.create({ steps: [{ command: "echo $((6*7))-up; sleep 3600" }] });
  let log = "";
  for await (const text of task.logs()) if ((log += text).includes("42-up")) break;
  assert.equal((await task.cancel()).state, "cancelled");
});

test("a sandbox's artifacts are collected, read, linked and deleted", async () => {
  await using box = await Sandbox.create();
  const { artifacts } = box;
  await box.files.writeMany({ "out/a?b #c%.txt": "odd", "out/plain": "plain" });
  assert.equal((await artifacts.collect(["out"])).files, 2);
  await box.release();
  assert.equal((await artifacts.read("out/a?b #c%.txt")).toString(), "odd");
  assert.equal(await (await fetch((await artifacts.link("out/plain", { ttl_seconds: 3600 })).url)).text(), "plain");
  await thrown(TypeError, artifacts.delete(".."));
  await artifacts.delete("out/plain");
  await thrown(NotFoundError, artifacts.read("out/plain"));
  assert.equal((await artifacts.list({ prefix: "out/" })).length, 1);
  await artifacts.deleteAll();
  assert.deepEqual(await artifacts.list(), []);
});
