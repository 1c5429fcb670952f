// Runs a job with @modelcontextprotocol/client, which speaks both eras.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { capabilities, elicited, info, run, sampled } from "./job.ts";

await run(async (job) => {
  const mode = job.era === "2026-07-28" ? "auto" : "legacy";
  const client = new Client(info, { capabilities, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", () => elicited);
  client.setRequestHandler("sampling/createMessage", () => sampled);
  const [command, ...args] = job.command;
  await client.connect(
    job.url
      ? new StreamableHTTPClientTransport(new URL(job.url), { requestInit: { headers: job.headers } })
      : new StdioClientTransport({ command, args, env: job.env }),
  );

  return {
    version: client.getNegotiatedProtocolVersion(),
    toolNames: async () => (await client.listTools(undefined, { cacheMode: "refresh" })).tools.map((tool) => tool.name),
    perform({ kind, ...params }, onprogress) {
      if (kind === "tool") return client.callTool(params, { onprogress });
      return kind === "prompt" ? client.getPrompt(params) : client.readResource({ uri: params.name });
    },
    close: () => client.close(),
  };
});
