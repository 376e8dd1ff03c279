// Runs cells through the TypeScript SDK in the sandbox that it is given, for test_native_interpreter.py.
import assert from "node:assert/strict";

import { NotFoundError, Sandbox } from "../../sdk/typescript/dist/index.js";
import undici from "../../sdk/typescript/node_modules/undici/index.js";

const box = await Sandbox.connect(process.argv[2]);

assert.equal((await box.runCode("import time\nfrom_node = 6\nprint('set')")).stdout, "set\n");
assert.equal((await box.runCode("from_node * 7")).results[0].text, "42");
assert.equal((await box.runCode("time.sleep(3600)", { timeout_seconds: 1 })).timed_out, true);

// This stands for the five minutes after which `fetch` gives up.
const usual = undici.getGlobalDispatcher();
undici.setGlobalDispatcher(new undici.Agent({ headersTimeout: 100 }));
assert.equal((await box.runCode("time.sleep(3)\n'late'")).results[0].text, "'late'");
undici.setGlobalDispatcher(usual);

const running = box.runCode("open('/tmp/from-node', 'w').close()\ntime.sleep(3600)");
await box.run("until test -e /tmp/from-node; do sleep 0.05; done", { check: true, timeout_seconds: 180 });
await box.contexts.interrupt();
const { timed_out, error } = await running;
assert.deepEqual([timed_out, error.name], [false, "KeyboardInterrupt"]);

const { id: context_id } = await box.contexts.create({ cwd: "/tmp" });
assert.ok((await box.contexts.list()).some(({ id }) => id === context_id));
assert.equal((await box.runCode("apart = 1\nfrom_node", { context_id })).error.name, "NameError");
await box.contexts.restart(context_id);
assert.match((await box.runCode("apart", { context_id })).error.value, /apart/);
await box.contexts.delete(context_id);
await assert.rejects(box.runCode("1", { context_id }), NotFoundError);
