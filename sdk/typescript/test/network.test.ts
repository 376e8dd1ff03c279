import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type AddressInfo, connect } from "node:net";
import { Readable } from "node:stream";
import { after, test, type TestContext } from "node:test";

import {
  QuotaExceededError,
  TooManyRequestsError,
  Sandbox,
  type Schemas,
  TransportError,
  UnreachableError,
} from "pinfold";
import { Agent, getGlobalDispatcher, setGlobalDispatcher } from "undici";

import { Proxy } from "./support/proxy.js";
import { admin, collect, sh, thrown } from "./support/stack.js";
import { until } from "./support/until.js";

const shared = await Sandbox.create({ ttl_seconds: 3600 });
after(() => shared.release());

async function proxied(t: TestContext, edit?: (sandbox: Record<string, unknown>) => unknown) {
  const proxy = await Proxy.start(t);
  if (edit) proxy.next(/^GET \/v1\/sandboxes/, { edit });
  return { proxy, box: await Sandbox.connect(shared.id, { client: proxy.client() }) };
}

const sides = (proxy: Proxy, route: string) => proxy.calls(route).map(({ side }) => side);

/** A port that refuses connections, and that nothing else can take meanwhile: the near end of a connection. */
async function refusingUrl(t: TestContext): Promise<string> {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const socket = connect({
    port: (listener.address() as AddressInfo).port,
    host: "127.0.0.1",
    localAddress: "127.0.0.1",
  });
  await Promise.all([once(socket, "connect"), once(listener, "connection")]);
  t.after(() => {
    socket.destroy();
    listener.close();
  });
  return `http://127.0.0.1:${socket.localPort ?? 0}`;
}

test("calls go to the worker with the token, and a lost reply goes by the relay and runs nothing twice", async (t) => {
  const { proxy, box } = await proxied(t);
  assert.ok(box.isDirect);
  proxy.next("POST /execs", { loseReply: true });
  assert.equal(await sh(box, "echo x >>once; cat once"), "x\n");
  assert.deepEqual([sides(proxy, "POST /execs"), box.isDirect], [["worker", "server"], false]);
  assert.doesNotMatch(proxy.calls("POST /execs")[0]?.headers.authorization ?? "", /^Bearer pf_/);
});

test("a worker that refuses connections leaves the relay, even for a stream", async (t) => {
  const url = await refusingUrl(t);
  const { proxy, box } = await proxied(t, (sandbox) => (sandbox.data_url = url));
  assert.equal((await box.files.write("relayed", Readable.from([Buffer.from("abc")]))).size, 3);
  assert.deepEqual(sides(proxy, "PUT /files"), ["server"]);
  const absent = Sandbox.list({ client: proxy.client({ url }) });
  await thrown(UnreachableError, absent);
});

test("input that may have arrived is not sent again", async (t) => {
  const { proxy, box } = await proxied(t);
  const command = await box.start("cat", { stdin: true });
  proxy.next(/stdin$/, { loseReply: true });
  await thrown(TransportError, command.write("once"));
  await command.write("", { eof: true });
  assert.equal((await command.wait()).stdout, "once");
});

test("a token is renewed before it expires", async (t) => {
  const expire = (sandbox: object) => Object.assign(sandbox, { token: "stale", token_expires_at: new Date() });
  // A renewal that takes too long leaves the relay, which is right but shows nothing.
  const proxy = await until("a renewal is in time", async () => {
    const { proxy, box } = await proxied(t, expire);
    await Promise.all([sh(box, "true"), sh(box, "true")]);
    assert.equal(proxy.seen[1]?.route, "POST /token");
    return box.isDirect ? proxy : undefined;
  });
  assert.deepEqual([sides(proxy, "POST /execs"), proxy.calls("POST /token").length], [["worker", "worker"], 1]);
});

test("a token that the worker finds expired is renewed for the next call", async (t) => {
  const { proxy, box } = await proxied(t);
  proxy.next("POST /execs", { problem: { status: 401, code: "token_expired" } });
  await sh(box, "true");
  await sh(box, "true");
  assert.deepEqual(sides(proxy, "POST /execs"), ["worker", "server", "worker"]);
  await until("it is renewed", () => proxy.calls("POST /token").length === 1);
});

test("a sandbox works with its old token while the server gives no new one", async (t) => {
  const { proxy, box } = await proxied(t, (sandbox) => (sandbox.token_expires_at = new Date().toISOString()));
  proxy.meddle = ({ side }) => side === "server" && { problem: { status: 503, code: "unavailable" } };
  await sh(box, "true");
  assert.deepEqual(sides(proxy, "POST /execs"), ["worker"]);
});

test("a create waits for room in a quota under one idempotency key, but not for ever", async (t) => {
  const team = await admin<Schemas["Team"]>("POST", "/v1/teams", { name: "capped", quota: { sandboxes: 1 } });
  const { api_key: apiKey } = await admin<Schemas["NewApiKey"]>("POST", "/v1/api-keys", { team_id: team.id });
  const proxy = await Proxy.start(t);
  const client = proxy.client({ apiKey, retrySeconds: 600 });
  proxy.next("POST /v1/sandboxes", { loseReply: true });
  await Sandbox.list({ client });
  await using first = await Sandbox.create({ client });
  assert.equal((await Sandbox.list({ client })).length, 1);

  const refusal = await thrown(
    QuotaExceededError,
    Sandbox.create({ client: proxy.client({ apiKey, retrySeconds: 1.5 }) }),
  );
  assert.deepEqual([refusal instanceof TooManyRequestsError, refusal.retryAfterSeconds], [true, 1]);

  proxy.seen.length = 0;
  proxy.meddle = () => undefined;
  const waiting = Sandbox.create({ client });
  await until("it has been refused", () => proxy.seen.some(({ status }) => status === 429));
  await first.release();
  await (await waiting).release();
  const keys = proxy.calls("POST /v1/sandboxes").map(({ headers }) => headers["idempotency-key"]);
  assert.ok(keys.length > 1 && keys[0] && new Set(keys).size === 1);
});

test("a busy worker is asked again, without a detour", async (t) => {
  const { proxy, box } = await proxied(t);
  proxy.next("POST /files/symlink", { problem: { status: 429, code: "too_many_calls" } });
  await box.files.symlink("busy", { target: "target" });
  assert.deepEqual(sides(proxy, "POST /files/symlink"), ["worker", "worker"]);
});

test("streams that are cut repeat nothing and skip nothing", async (t) => {
  const { proxy, box } = await proxied(t);
  const command = await box.start("echo first; read; seq -f é%g 20000", { stdin: true });
  const expected = `first\n${Array.from({ length: 20000 }, (_, index) => `é${index + 1}\n`).join("")}`;
  proxy.next(/events$/, { cutAfter: 1000 });
  let text = "";
  for await (const event of command) {
    if (event.type === "stdout") text += event.text;
    if (event.type === "stdout" && text === "first\n") await command.write("\n");
  }
  assert.equal(text, expected);
  assert.ok(proxy.calls(/events$/)[1]?.headers["last-event-id"]);

  proxy.meddle = () => ({ cutAfter: 50_001 });
  assert.equal(Buffer.concat(await collect(command.output())).toString(), expected);
  assert.ok(proxy.calls(/stdout$/).length > 2);
});

test("a command outlasts the time for which fetch waits", async (t) => {
  const { proxy, box } = await proxied(t);
  await sh(box, "mkfifo go");
  const [usual, impatient] = [getGlobalDispatcher(), new Agent({ headersTimeout: 100 })];
  setGlobalDispatcher(impatient);
  const running = box.run("echo x >>long; read <go; cat long");
  await until("it has asked again", () => proxy.calls("POST /execs").length > 2).finally(() => {
    setGlobalDispatcher(usual);
  });
  await sh(shared, "echo >go");
  assert.deepEqual([(await running).stdout, box.isDirect], ["x\n", true]);
  await impatient.close();
});

test("a create that is aborted releases its sandbox", async (t) => {
  const [proxy, abort, labels] = [await Proxy.start(t), new AbortController(), { test: "aborted" }];
  proxy.next("POST /v1/sandboxes", {
    edit: () => {
      abort.abort();
    },
  });
  const error = await thrown(Error, Sandbox.create({ client: proxy.client(), labels, signal: abort.signal }));
  assert.equal(error.name, "AbortError");
  await until("it is released", () => proxy.calls(/^DELETE/)[0]?.status);
  assert.equal((await Sandbox.list({ labels, state: null }))[0]?.info.stop_reason, "released");
});
