// What tests/support/sdk_job.py asks of a client, and the part of doing it that both SDK packages share.

import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

export interface Step {
  kind: "tool" | "resource" | "prompt";
  name: string;
  arguments: Record<string, string>;
}

export interface Job {
  era: string;
  command: string[];
  env: Record<string, string>;
  url: string | null;
  headers: Record<string, string>;
  steps: Step[];
}

export interface Connection {
  version: string | undefined;
  toolNames(): Promise<string[]>;
  perform(step: Step, onprogress: () => void): Promise<unknown>;
  close(): Promise<void>;
}

export const info = { name: "typescript-sdk", version: "1" };
export const capabilities = { elicitation: { form: {} }, sampling: {} };
export const elicited = { action: "accept", content: { name: "Ada" } } as const;
export const sampled = {
  role: "assistant",
  content: { type: "text", text: "a sampled line" },
  model: "stub",
} as const;

const MOST_LISTINGS = 100;

export async function run(connect: (job: Job) => Promise<Connection>): Promise<void> {
  const job: Job = JSON.parse(readFileSync(0, "utf8"));
  const connection = await connect(job);
  // A server that is slow to start joins the list later.
  let tools = await connection.toolNames();
  for (let tries = 0; tools.length === 0 && tries < MOST_LISTINGS; tries++) {
    await setTimeout(200);
    tools = await connection.toolNames();
  }
  let progress = 0;
  const results = [];
  for (const step of job.steps) {
    results.push(await connection.perform(step, () => progress++));
  }
  console.log(JSON.stringify({ version: connection.version, tools, results, progress }));
  await connection.close();
}
