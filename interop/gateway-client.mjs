// Drives the TypeScript SDK's client through mcpkeep, and kills the real servers under it.
// Usage: node gateway-client.mjs MCPKEEP run|serve stdio|http SCRATCH_FOLDER
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const [mcpkeep, mode, transportName, scratch] = process.argv.slice(2);
const bin = (name) => join(import.meta.dirname, "node_modules/.bin/mcp-server-" + name);
const token = "for-this-test";

const configFile = join(scratch, "mcp.json");
writeFileSync(configFile, JSON.stringify({
  mcpServers: {
    all: { command: bin("everything") },
    memory: { command: bin("memory"), env: { MEMORY_FILE_PATH: join(scratch, "memory") } },
    broken: { command: join(scratch, "missing") },
  },
}));
const flags = ["--state-dir", scratch, "--debug-addr", "0", ...(transportName === "http" ? ["--http", "0"] : [])];
const args = mode === "run" ? ["run", ...flags, "--", bin("everything")] : ["serve", ...flags, "-c", configFile];
const named = (tool) => (mode === "run" ? tool : "all__" + tool.replaceAll("-", "_"));

async function eventually(what, probe) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(50)) {
    const found = await probe();
    if (found) return found;
  }
  assert.fail("timed out waiting for " + what);
}

let log = "";
const keepLog = (stream) => createInterface({ input: stream }).on("line", (line) => (log += line + "\n"));
const logged = (pattern) => eventually(pattern, () => log.match(pattern)?.[1]);

let transport, gateway;
if (transportName === "stdio") {
  transport = new StdioClientTransport({ command: mcpkeep, args, stderr: "pipe" });
  keepLog(transport.stderr);
} else {
  gateway = spawn(mcpkeep, args, { env: { ...process.env, MCPKEEP_GATEWAY_TOKEN: token }, stdio: ["ignore", "ignore", "pipe"] });
  process.on("exit", () => gateway.kill());
  keepLog(gateway.stderr);
  const requestInit = { headers: { Authorization: "Bearer " + token } };
  transport = new StreamableHTTPClientTransport(new URL(await logged(/serving (\S+)/)), { requestInit });
}

const client = new Client({ name: "typescript", version: "1" }, { capabilities: { sampling: {}, elicitation: {}, roots: {} } });
client.setRequestHandler(types.CreateMessageRequestSchema, () => ({
  role: "assistant", model: "m", content: { type: "text", text: "Sampled" },
}));
client.setRequestHandler(types.ElicitRequestSchema, () => ({ action: "accept", content: { name: "Elicited" } }));
client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///rooted" }] }));
let updates = 0;
client.setNotificationHandler(types.ResourceUpdatedNotificationSchema, () => updates++);
let listChanges = 0;
client.setNotificationHandler(types.ToolListChangedNotificationSchema, () => listChanges++);
const connecting = Date.now();
await client.connect(transport);
const wasSlow = Date.now() - connecting >= 8000; // the gateway then answers without waiting for its servers

const statusURL = (await logged(/status page: (\S+)/)) + "status.json";
const pids = async () => (await (await fetch(statusURL)).json()).map((server) => server.pid).filter(Boolean);
const call = async (name, input = {}, options = {}) =>
  JSON.stringify(await client.callTool({ name: named(name), arguments: input }, undefined, options));
const toolNames = async () => (await client.listTools()).tools.map((tool) => tool.name);

async function useEverything() {
  assert.match(await call("trigger-sampling-request", { prompt: "p" }), /Sampled/);
  assert.match(await call("trigger-elicitation-request"), /Elicited/);
  assert.match(await call("get-structured-content", { location: "Chicago" }), /structuredContent/);
  assert.match(await call("get-roots-list"), /rooted/);
  const prompt = mode === "run" ? "completable-prompt" : "all__completable-prompt";
  assert.ok((await client.listPrompts()).prompts.some((each) => each.name === prompt));
  const completed = await client.complete({ ref: { type: "ref/prompt", name: prompt }, argument: { name: "department", value: "E" } });
  assert.deepEqual(completed.completion.values, ["Engineering"]);
  assert.match((await client.readResource({ uri: "demo://resource/dynamic/text/1" })).contents[0].text, /Resource 1/);
  if (mode === "serve") assert.ok((await client.callTool({ name: "memory__read_graph", arguments: {} })).content);
}

if (!wasSlow) {
  assert.equal(client.getServerVersion().name, mode === "run" ? "mcp-servers/everything" : "mcpkeep");
  assert.match(client.getInstructions(), /Everything/);
}
const firstList = await toolNames();
assert.ok(firstList.includes(named("trigger-sampling-request")), "the first list is incomplete: " + firstList);
const changesBefore = listChanges;
await useEverything();
// Over HTTP the first list is the main instance's. The client's own is told of its roots, and so has one more tool.
if (transportName === "http") await eventually("word of the client's own tools", () => listChanges > changesBefore);
const tools = await toolNames();
assert.ok(tools.includes(named("get-roots-list")), "the list is not the client's own: " + tools);
if (transportName === "stdio") assert.deepEqual(tools, firstList);
await client.subscribeResource({ uri: (await client.listResources()).resources[0].uri });

for (let kills = 0; kills < 2; kills++) {
  const victims = await pids();
  const updatesBefore = updates;
  const onprogress = () => victims.splice(0).forEach((pid) => process.kill(pid, "SIGKILL"));
  const briefly = { duration: 1, steps: 10 };
  // The tool is marked read-only, so the call that is cut is made again, and that result tells of the restart.
  assert.match(await call("trigger-long-running-operation", briefly, { onprogress }), /completed.*has restarted/);
  assert.deepEqual(await toolNames(), tools);
  assert.doesNotMatch(await call("echo", { message: "hi" }), /has restarted/);
  await useEverything();
  await eventually("word of a gap in the subscription", () => updates > updatesBefore);
}

// This tool is not read-only, and the server dies while it waits for the answer.
client.setRequestHandler(types.ElicitRequestSchema, async () => {
  (await pids()).forEach((pid) => process.kill(pid, "SIGKILL"));
  return new Promise(() => {});
});
assert.match(await call("trigger-elicitation-request"), /may have run.*"isError":true|"isError":true.*may have run/);
assert.match(await call("echo", { message: "hi" }), /Echo: hi.*has restarted/);

const steps = [];
const task = { name: named("simulate-research-query"), arguments: { topic: "kettles" } };
for await (const step of client.experimental.tasks.callToolStream(task, undefined, { task: {} })) steps.push(step);
assert.equal(steps[0].type, "taskCreated", JSON.stringify(steps));
assert.match(JSON.stringify(steps.at(-1).result), /kettles/);
assert.equal((await client.experimental.tasks.listTasks()).tasks[0].taskId, steps[0].task.taskId);

const children = await pids();
assert.ok(children.length > 0);
process.kill(gateway?.pid ?? transport.pid, "SIGKILL");
if (gateway) await once(gateway, "exit");
await client.close();
console.log(children.join(" "));
