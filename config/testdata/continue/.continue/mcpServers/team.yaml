name: Team servers
version: 0.0.1
schema: v1
mcpServers:
  - name: Long memory
    command: npx
    args: [-y, "@modelcontextprotocol/server-memory"]
    env:
      API_KEY: ${{ inputs.KEY }}
    connectionTimeout: 30000
  - name: Issue search
    type: streamable-http
    url: https://mcp.example.com/mcp
    apiKey: ${{ secrets.TRACKER_TOKEN }}
    requestOptions:
      verifySsl: false
      headers: {X-Team: blue}
