// oidc-provider, and an MCP server that takes its tokens. The issuer has its defaults, with its own pages for login and
// consent. Only registration, revocation and the server's short-lived tokens are added.
// Usage: node issuer.mjs ISSUER_ADDRESS SERVER_ADDRESS
import { once } from "node:events";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider, { errors } from "oidc-provider";

const [issuer, origin] = process.argv.slice(2).map((address) => new URL("http://" + address));
const resource = origin.origin + "/mcp";
const metadataPath = "/.well-known/oauth-protected-resource/mcp";

const provider = new Provider(issuer.origin, {
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo(_, asked) {
        if (asked !== resource) throw new errors.InvalidTarget();
        return { scope: "tools", accessTokenTTL: 8 };
      },
    },
  },
});
for (const event of ["authorization.error", "grant.error", "registration_create.error", "revocation.error", "server_error"]) {
  provider.on(event, (_, error) => console.log(event, error.message, error.error_description));
}
provider.on("grant.revoked", () => console.log("a grant was revoked"));
await once(provider.listen(issuer.port, issuer.hostname), "listening");

createServer(async (request, response) => {
  if (request.url === metadataPath) {
    response.setHeader("Content-Type", "application/json");
    return response.end(JSON.stringify({ resource, authorization_servers: [issuer.origin], scopes_supported: ["tools"] }));
  }
  const token = await provider.AccessToken.find(request.headers.authorization?.replace("Bearer ", ""));
  if (!token || token.isExpired || token.aud !== resource || !token.scopes.has("tools")) {
    return response.writeHead(401, { "WWW-Authenticate": `Bearer resource_metadata="${origin.origin}${metadataPath}"` }).end();
  }
  const server = new McpServer({ name: "guarded", version: "1" });
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: `${token.accountId} until ${token.exp}` }] }));
  const transport = new StreamableHTTPServerTransport({});
  response.on("close", () => server.close());
  await server.connect(transport);
  await transport.handleRequest(request, response);
}).listen(origin.port, origin.hostname);
