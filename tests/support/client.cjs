// Lists the agents and runs one with an official TypeScript client, over stdio and then over HTTP.
// node client.cjs v1|v2 PROGRAM URL AGENT, with the packages on NODE_PATH and the key in MCP_KEY.
const [version, command, url, agent] = process.argv.slice(2);
const modules = {
  v1: ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"],
  v2: ["client", "client/stdio"],
}[version].map((name) => require(`@modelcontextprotocol/${name}`));
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = Object.assign({}, ...modules);
const { MCP_KEY, ...env } = process.env;

async function visit(transport) {
  const client = new Client({ name: "tests", version: "1" });
  await client.connect(transport);
  await client.listTools(); // from here on, the client checks results against the output schemas
  const listed = await client.callTool({ name: "list_agents", arguments: {} });
  const ran = await client.callTool({ name: "run_agent", arguments: { agent } });
  await client.close();
  return [listed.structuredContent, ran.structuredContent];
}

(async () => {
  const requestInit = { headers: { Authorization: `Bearer ${MCP_KEY}` } };
  const overStdio = await visit(new StdioClientTransport({ command, args: ["stdio"], env }));
  const overHttp = await visit(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  console.log(JSON.stringify([overStdio, overHttp]));
})();
