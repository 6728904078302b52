// Uses the server "shop" of the mcp.json text that it is given, as an editor would.
const sdk = require("node:module").createRequire(`${__dirname}/../node/package.json`);
const { Client } = sdk("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = sdk("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = sdk("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main({ command, args, url, headers }) {
  const client = new Client({ name: "editor", version: "1" });
  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } })
      : new StdioClientTransport({ command, args }),
  );
  const { tools } = await client.listTools();
  const { content } = await client.callTool({ name: "order_status", arguments: { order_id: "9" } });
  console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), text: content[0].text }));
  await client.close();
}

main(JSON.parse(process.argv[2]).mcpServers.shop);
