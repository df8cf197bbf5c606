// A stdio server on the TypeScript SDK whose tasks outlive its process. It keeps them in the folder that
// its argument names. Each task waits for a file "result" there, and then completes with that file's text.
import { appendFileSync, existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { InMemoryTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

process.chdir(process.argv[2]);

class FileTaskStore extends InMemoryTaskStore {
  constructor() {
    super();
    if (existsSync("tasks")) this.tasks = new Map(JSON.parse(readFileSync("tasks", "utf8")));
  }

  save(event) {
    writeFileSync("tasks.new", JSON.stringify([...this.tasks]));
    renameSync("tasks.new", "tasks");
    appendFileSync("journal", event + "\n");
  }

  async createTask(...args) {
    const task = await super.createTask(...args);
    this.save("started");
    return task;
  }

  async updateTaskStatus(id, status, ...rest) {
    await super.updateTaskStatus(id, status, ...rest);
    this.save(status);
  }

  async getTask(id, ...rest) {
    const task = await super.getTask(id, ...rest);
    if (task?.status === "working" && existsSync("result")) {
      const content = [{ type: "text", text: readFileSync("result", "utf8") }];
      await this.storeTaskResult(id, "completed", { content });
      this.save("completed");
    }
    appendFileSync("journal", `asked of ${process.pid}\n`);
    return super.getTask(id, ...rest);
  }
}

const server = new McpServer(
  { name: "tasks", version: "1" },
  { capabilities: { tasks: { cancel: {}, requests: { tools: { call: {} } } } }, taskStore: new FileTaskStore() },
);
server.experimental.tasks.registerToolTask(
  "build",
  { inputSchema: {}, execution: { taskSupport: "required" } },
  {
    createTask: async (_, { taskStore }) => ({ task: await taskStore.createTask({ pollInterval: 50 }) }),
    getTask: (_, { taskStore, taskId }) => taskStore.getTask(taskId),
    getTaskResult: (_, { taskStore, taskId }) => taskStore.getTaskResult(taskId),
  },
);
await server.connect(new StdioServerTransport());
