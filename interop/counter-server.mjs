// A stdio server on the TypeScript SDK that keeps a count in memory. Its argument names a folder, where it writes
// the id of the process that last counted to "pid", and a line for each call of its tool "crash" to "crashes".
import { appendFileSync, writeFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

process.chdir(process.argv[2]);

let count = 0;
const server = new McpServer({ name: "counter", version: "1" });
// The SDK lists this schema as closed, so a client that checks results refuses any member that is not listed.
server.registerTool("count", { description: "Counts its calls.", outputSchema: { tally: z.string() } }, () => {
  writeFileSync("pid", String(process.pid));
  const structuredContent = { tally: `call number ${++count}.` };
  return { content: [{ type: "text", text: JSON.stringify(structuredContent) }], structuredContent };
});
server.registerTool("crash", { description: "Dies before it answers." }, () => {
  appendFileSync("crashes", "crashed\n");
  process.kill(process.pid, "SIGKILL");
});
await server.connect(new StdioServerTransport());
