// A shop, made with the official SDK for TypeScript. Arguments: `stdio`, or `sessions` or `stateless` and a port.
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer as FirstServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createMcpHandler, McpServer as SecondServer } from "@modelcontextprotocol/server";
import { z } from "zod";

const folder = process.env.TEST_FOLDER;
const payment = z.object({ order: z.string(), gate: z.string().optional() });

type Meta = { progressToken?: string | number; [name: string]: unknown };
type Progress = {
  method: "notifications/progress";
  params: { progressToken: string | number; progress: number; total: number; message: string };
};

async function pay(
  { order, gate }: z.infer<typeof payment>,
  meta: Meta | undefined,
  authorization: unknown,
  notify: (progress: Progress) => Promise<void>,
) {
  const entry = { what: order, pid: process.pid, key: meta?.["perdure/idempotencyKey"], authorization };
  appendFileSync(`${folder}/ledger`, `${JSON.stringify(entry)}\n`);
  if (gate && meta?.progressToken !== undefined) {
    const params = { progressToken: meta.progressToken, progress: 1, total: 2, message: "Asking the bank" };
    await notify({ method: "notifications/progress", params });
  }
  while (gate && !existsSync(`${folder}/gate-${gate}`)) await sleep(20);
  return { content: [{ type: "text" as const, text: `paid ${order}` }] };
}

function report() {
  return {
    content: [
      { type: "text" as const, text: "Sales are up." },
      { type: "image" as const, data: process.env.CHART ?? "", mimeType: "image/png" },
      { type: "resource" as const, resource: { uri: "shop://notes", text: "Mostly umbrellas." } },
      { type: "resource_link" as const, uri: "shop://sales.csv", name: "sales" },
    ],
    structuredContent: { total: 4711 },
  };
}

function firstMajor() {
  const server = new FirstServer({ name: "shop", version: "1" });
  server.registerTool("pay", { inputSchema: payment }, (input, extra) =>
    pay(input, extra._meta, extra.requestInfo?.headers.authorization, extra.sendNotification),
  );
  server.registerTool("report", {}, report);
  return server;
}

function secondMajor() {
  const server = new SecondServer({ name: "shop", version: "2" });
  server.registerTool("pay", { inputSchema: payment }, (input, { mcpReq, http }) =>
    pay(input, mcpReq._meta, http?.req?.headers.get("authorization"), mcpReq.notify),
  );
  server.registerTool("report", {}, report);
  return server;
}

// After a restart, a request of an old session meets a new transport, and the SDK words the refusal.
function withSessions(): RequestListener {
  const sessions = new Map<unknown, StreamableHTTPServerTransport>();
  async function open() {
    const transport: StreamableHTTPServerTransport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await firstMajor().connect(transport);
    return transport;
  }
  return async (request, response) => {
    const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await open());
    await transport.handleRequest(request, response);
  };
}

const [mode, port] = process.argv.slice(2);
if (mode === "stdio") {
  await firstMajor().connect(new StdioServerTransport());
  process.stdin.on("end", () => process.exit());
} else {
  const listener = mode === "sessions" ? withSessions() : toNodeHandler(createMcpHandler(secondMajor));
  createServer(listener).listen(Number(port), "127.0.0.1");
}
