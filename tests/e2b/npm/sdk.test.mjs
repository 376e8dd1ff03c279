import assert from "node:assert/strict";
import { Blob, Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import process from "node:process";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { URL } from "node:url";

// A variable that is missing would send the SDK to E2B's cloud.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"]) {
  assert.equal(URL.parse(process.env[name] ?? "")?.hostname, "127.0.0.1", `${name}: run scripts/check-e2b npm`);
}
const e2b = await import("e2b");
const { Sandbox, Secret, Template, Volume } = e2b;
const { fetch, FormData, Response } = globalThis;

const unique = () => `t${randomBytes(6).toString("hex")}`;
const run = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim();

async function eventually(probe) {
  const deadline = Date.now() + 1000 * Number(process.env.PINFOLD_TEST_PATIENCE ?? 180);
  for (;;) {
    const found = await probe();
    if (found) return found;
    assert.ok(Date.now() < deadline, "the condition never held");
    await setTimeout(50);
  }
}

async function everything(paginator) {
  const items = [];
  while (paginator.hasNext) items.push(...(await paginator.nextItems()));
  return items;
}

async function create(t, ...args) {
  const sandbox = await Sandbox.create(...args);
  t.after(() => sandbox.kill());
  return sandbox;
}

let box;
before(async () => (box = await Sandbox.create({ timeoutMs: 3_600_000, envs: { FIRST: "sandbox" } })));
after(() => box?.kill());

test("a sandbox's life", async (t) => {
  const metadata = { group: unique(), odd: "a b&c=d%20é" };
  const sandbox = await create(t, { metadata });
  const info = await sandbox.getInfo();
  assert.deepEqual([info.templateId, info.state, info.metadata], ["base", "running", metadata]);
  const listed = await everything(Sandbox.list({ query: { metadata } }));
  assert.deepEqual(
    listed.map((item) => item.sandboxId),
    [sandbox.sandboxId],
  );
  await sandbox.setTimeout(3_000_000);
  assert.ok((await sandbox.getInfo()).endAt > info.endAt);

  const command = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  const ended = assert.rejects(command.wait(), e2b.TimeoutError);
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true);
  await ended;
  assert.deepEqual([await sandbox.isRunning(), await Sandbox.kill(sandbox.sandboxId)], [false, false]);
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), e2b.AuthenticationError);
});

test("pause, snapshot and fork", async (t) => {
  const source = await create(t);
  const { pid } = await source.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  const lives = (sandbox) => run(sandbox, `kill -0 ${pid} && echo lives`);
  assert.deepEqual([await source.pause(), await source.pause()], [true, false]);
  assert.equal(await lives(await Sandbox.connect(source.sandboxId)), "lives");

  const { snapshotId } = await source.createSnapshot();
  assert.equal((await everything(source.listSnapshots()))[0].snapshotId, snapshotId);
  assert.equal(await lives(await create(t, snapshotId)), "lives");
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  const [fork] = await source.fork({ timeoutMs: 300_000 });
  assert.ok(fork instanceof Sandbox, String(fork));
  t.after(() => fork.kill());
  assert.equal(await lives(fork), "lives");
});

test("commands", async () => {
  let streamed = "";
  const options = { envs: { SECOND: "call" }, user: "root", cwd: "/tmp", onStdout: (text) => void (streamed += text) };
  assert.equal(await run(box, "echo $FIRST $SECOND $USER $PWD é", options), "sandbox call root /tmp é");
  assert.equal(streamed, "sandbox call root /tmp é\n");
  await assert.rejects(box.commands.run("echo why >&2; exit 3"), { exitCode: 3, stderr: "why\n" });
  await assert.rejects(box.commands.run("sleep 600", { timeoutMs: 500 }), e2b.TimeoutError);
  await assert.rejects(box.commands.run("true", { user: "stranger" }), e2b.AuthenticationError);

  const first = await box.commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  assert.ok((await box.commands.list()).some(({ pid }) => pid === first.pid));
  const second = await box.commands.connect(first.pid);
  await box.commands.sendStdin(first.pid, "sent");
  await box.commands.closeStdin(first.pid);
  assert.equal((await second.wait()).stdout, "sent");

  const sleep = await box.commands.run("sleep 600", { background: true });
  assert.equal(await sleep.kill(), true);
  await assert.rejects(sleep.wait(), e2b.CommandExitError);
  await assert.rejects(box.commands.connect(999_999), e2b.NotFoundError);
});

test("a terminal", async () => {
  let screen = "";
  const terminal = await box.pty.create({ rows: 24, cols: 80, onData: (data) => void (screen += Buffer.from(data)) });
  await box.pty.resize(terminal.pid, { rows: 50, cols: 132 });
  await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit 4\n"));
  await assert.rejects(terminal.wait(), { exitCode: 4 });
  assert.match(screen, /50 132/);
});

test("files", async () => {
  const folder = `/home/user/${unique()}`;
  const [path, data] = [`${folder}/deep/a b`, randomBytes(300_000)];
  assert.deepEqual([await box.files.makeDir(folder), await box.files.makeDir(folder)], [true, false]);
  for (const options of [{ useOctetStream: false }, { useOctetStream: true }, { gzip: true }]) {
    await box.files.remove(path);
    assert.equal((await box.files.write(path, new Blob([data]), options)).path, path);
    assert.ok(data.equals(await box.files.read(path, { format: "bytes" })));
  }
  await box.files.write(path, new Blob(["streamed"]).stream(), { metadata: { origin: "test" } });
  assert.equal(await new Response(await box.files.read(path, { format: "stream" })).text(), "streamed");
  const info = await box.files.getInfo(path);
  assert.deepEqual([info.type, info.size, info.owner, info.metadata], ["file", 8, "user", { origin: "test" }]);

  await box.files.write(["x", "y"].map((name) => ({ path: `${folder}/${name}`, data: name })));
  await box.files.rename(`${folder}/y`, `${folder}/z`);
  const names = (await box.files.list(folder, { depth: 2 })).map(({ name }) => name);
  assert.deepEqual(names, ["deep", "a b", "x", "z"]);
  assert.equal(await box.files.exists(`${folder}/y`), false);
  await assert.rejects(box.files.read(`${folder}/y`), e2b.FileNotFoundError);
  await assert.rejects(box.files.read(folder), e2b.InvalidArgumentError);

  const events = [];
  const watcher = await box.files.watchDir(folder, (event) => void events.push(event), { recursive: true });
  await box.files.remove(path);
  await eventually(() => events.some(({ type, name }) => type === "remove" && name === "deep/a b"));
  await watcher.stop();
});

test("signed links", async () => {
  const [name, body] = [unique(), new FormData()];
  body.append("file", new Blob(["sent"]), name);
  assert.equal((await fetch(await box.uploadUrl(name), { method: "POST", body })).status, 200);
  const reply = await fetch(await box.downloadUrl(name, { useSignatureExpiration: 600 }));
  assert.equal(await reply.text(), "sent");
});

test("a port", async (t) => {
  const sandbox = await create(t, { network: { allowPublicTraffic: false } });
  assert.match(sandbox.getHost(8000), new RegExp(`^8000-${sandbox.sandboxId}\\.preview\\.localhost:\\d+$`));
  await sandbox.files.write("page", "served");
  await run(sandbox, "python3 -m http.server 8000 >/dev/null 2>&1 &");
  const route = { "e2b-sandbox-id": sandbox.sandboxId, "e2b-sandbox-port": "8000" };
  const get = (headers) => fetch(`${process.env.E2B_SANDBOX_URL}/page`, { headers: { ...route, ...headers } });
  const token = { "e2b-traffic-access-token": sandbox.trafficAccessToken };
  await eventually(async () => (await (await get(token)).text()) === "served");
  assert.equal((await get()).status, 403);
});

test("network rules and secrets", async (t) => {
  const name = unique();
  assert.equal((await Secret.create(name, "hush-0123456789abcdef")).version, 1);
  const rules = { "api.test": [{ transform: { headers: { "X-Mode": "test", "X-Hidden": Secret.fill(name) } } }] };
  const sandbox = await create(t, { network: { allowOut: ["api.test"], denyOut: [e2b.ALL_TRAFFIC], rules } });
  const { headers } = JSON.parse(await run(sandbox, "curl -sS https://api.test/"));
  assert.equal(headers["x-mode"], "test");
  assert.match(headers["x-hidden"], /^\*+$/);
  const status = () => run(sandbox, "curl -sS -o /dev/null -w '%{http_code}' https://other.test/");
  assert.equal(await status(), "403");
  await sandbox.updateNetwork({});
  assert.equal(await status(), "200");
  await assert.rejects(sandbox.updateNetwork({ allowOut: ["api.test"] }), /allowOut/);
  assert.deepEqual([await Secret.destroy(name), await Secret.exists(name)], [true, false]);
});

test("a volume", async (t) => {
  const volume = await Volume.create(unique());
  await volume.makeDir("/a");
  assert.equal((await volume.writeFile("/a/b", "text")).size, 4);
  const sandbox = await create(t, { volumeMounts: { "/mnt/data": volume } });
  await run(sandbox, "cp /mnt/data/a/b /mnt/data/copy");
  assert.equal(await (await Volume.connect(volume.volumeId)).readFile("/copy"), "text");
  await volume.remove("/a");
  assert.equal((await volume.list("/")).map(({ path }) => path).join(), "/copy");
  await sandbox.kill();
  assert.equal(await Volume.destroy(volume.volumeId), true);
});

test("a template", async (t) => {
  const name = unique();
  const template = Template({ fileContextPath: import.meta.dirname })
    .fromBaseImage()
    .copy("package.json", "/home/user/copied.json");
  const build = await Template.build(template, name);
  assert.equal((await Template.assignTags(name, "stable")).buildId, build.buildId);
  assert.match(await (await create(t, `${name}:stable`)).files.read("copied.json"), /pinfold-e2b-tests/);
  assert.equal(await Template.exists(name), true);
});

test("git and metrics", async () => {
  const folder = `/home/user/${unique()}`;
  await box.git.init(folder, { initialBranch: "main" });
  await box.files.write(`${folder}/a`, "text");
  assert.equal((await box.git.status(folder)).hasUntracked, true);
  const sample = await eventually(async () => (await box.getMetrics()).at(-1));
  assert.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal);
});
