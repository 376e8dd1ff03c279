import assert from "node:assert/strict";
import { readFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { inspect } from "node:util";

import { ApiError, Client, ConfigurationError, Sandbox, type Schemas, UnauthenticatedError } from "pinfold";
import * as pinfold from "pinfold";

import { Proxy } from "./support/proxy.js";
import { admin, connection, scratch, sh, thrown } from "./support/stack.js";
import { until } from "./support/until.js";

function setEnv(t: TestContext, values: Record<string, string>): void {
  const before = { ...process.env };
  t.after(() => Object.keys(values).map((name) => (process.env[name] = before[name] ?? "")));
  Object.assign(process.env, values);
}

const shown = (value: unknown) => inspect(value, { depth: null, showHidden: true, getters: true });

test("the running dev stack is the default, and its key goes nowhere else", () => {
  assert.equal(new Client().url, connection.url);
  assert.equal(new Client({ url: `${connection.url}/` }).url, connection.url);
  assert.throws(() => new Client({ url: "http://127.0.0.1:1" }), /there is no key/);
});

test("without a dev stack only the environment names a server", async (t) => {
  const home = scratch(t);
  setEnv(t, { XDG_DATA_HOME: home });
  assert.throws(() => new Client({ apiKey: "pf_1" }), /no Pinfold is running here/);
  mkdirSync(join(home, "pinfold/dev"), { recursive: true });
  writeFileSync(join(home, "pinfold/dev/connection.json"), '{"api_key": hidden}');
  const bad = [{}, { url: "http://a:hidden@127.0.0.1:1", apiKey: "k" }, { url: connection.url, apiKey: "hidden\nx" }];
  for (const options of bad) {
    assert.throws(
      () => new Client(options),
      (error) => error instanceof ConfigurationError && !shown(error).includes("hidden"),
    );
  }
  Object.assign(process.env, { PINFOLD_URL: connection.url, PINFOLD_API_KEY: connection.api_key });
  t.after(() => Object.assign(process.env, { PINFOLD_URL: "", PINFOLD_API_KEY: "" }));
  assert.deepEqual(await Sandbox.list({ name: "none" }), []);
});

test("trace context is passed on, and no credential is shown", async (t) => {
  const [proxy, parent] = [await Proxy.start(t), (digit: string) => `00-${digit.repeat(32)}-${"1".repeat(16)}-01`];
  setEnv(t, { TRACEPARENT: parent("a") });
  let current: string | undefined = undefined;
  const client = proxy.client({ traceparent: () => current });
  await using box = await Sandbox.create({ client });
  current = parent("b");
  const command = await box.start("true");
  current = "nonsense";
  await sh(box, "true");
  assert.deepEqual(
    proxy.calls("POST /execs").map(({ headers }) => headers.traceparent),
    [parent("b"), undefined],
  );
  const created = await until("the create is in the audit log", async () => {
    const path = `/v1/audit?sandbox_id=${box.id}&kind=sandbox.created`;
    return (await admin<Schemas["Page_AuditEvent"]>("GET", path)).items[0];
  });
  assert.equal(created.trace_id, "a".repeat(32));

  const wrongKey = `pf_${"0".repeat(40)}`;
  const error = await thrown(UnauthenticatedError, Sandbox.list({ client: proxy.client({ apiKey: wrongKey }) }));
  const text = shown([client, box, box.info, command, error]) + JSON.stringify([client, box, box.info]);
  const credentials = new Set(proxy.seen.map(({ headers }) => headers.authorization?.replace("Bearer ", "") ?? ""));
  assert.ok(credentials.size >= 3);
  for (const credential of credentials) assert.ok(!text.includes(credential));
});

test("each code of the server has a class of its name, and a new code is an ApiError", async (t) => {
  const contract = readFileSync("../../contract/src/problem.rs", "utf8");
  const proxy = await Proxy.start(t);
  const client = proxy.client({ retrySeconds: 0 });
  const expected = new Map<unknown, string>([[ApiError, "from_the_future"]]);
  for (const [name, type] of Object.entries(pinfold)) {
    if (typeof type !== "function" || !(type.prototype instanceof ApiError) || name === "TooManyRequestsError")
      continue;
    const code = new RegExp(` ${name.replace(/Error$/, "")} = "(\\w+)"`).exec(contract)?.[1];
    expected.set(type, code ?? assert.fail(`${name} has no code`));
  }
  assert.equal(expected.size - 1, contract.match(/ = "\w+" \d{3},/g)?.length);
  for (const [type, code] of expected) {
    proxy.meddle = () => ({ problem: { status: 409, code } });
    assert.equal((await thrown(ApiError, Sandbox.list({ client }))).constructor, type);
  }
});
