// Runs a job with @modelcontextprotocol/sdk, which speaks only the handshake era.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { capabilities, elicited, info, run, sampled } from "./job.ts";

await run(async (job) => {
  const client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, () => elicited);
  client.setRequestHandler(CreateMessageRequestSchema, () => sampled);
  const [command, ...args] = job.command;
  const transport: Transport = job.url
    ? new StreamableHTTPClientTransport(new URL(job.url), { requestInit: { headers: job.headers } })
    : new StdioClientTransport({ command, args, env: job.env });

  // This package tells the agreed version to its transport alone.
  let version: string | undefined;
  const setVersion = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (agreed) => {
    version = agreed;
    setVersion?.(agreed);
  };
  await client.connect(transport);

  return {
    version,
    toolNames: async () => (await client.listTools()).tools.map((tool) => tool.name),
    perform({ kind, ...params }, onprogress) {
      if (kind === "tool") return client.callTool(params, undefined, { onprogress });
      return kind === "prompt" ? client.getPrompt(params) : client.readResource({ uri: params.name });
    },
    close: () => client.close(),
  };
});
