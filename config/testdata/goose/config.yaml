GOOSE_PROVIDER: local
extensions:
  developer:
    enabled: false
    type: builtin
    name: developer
    bundled: true
  memory:
    enabled: true
    type: stdio
    name: Memory
    description: null
    cmd: npx
    args: [-y, "@modelcontextprotocol/server-memory"]
    envs: {MODE: fast}
    env_keys: [WORD]
    timeout: 1800
    available_tools: []
  tracker:
    enabled: true
    type: streamable_http
    uri: https://mcp.example.com/mcp
    headers:
      Authorization: Bearer $TRACKER_TOKEN
      X-Team: ${TEAM}
    envs: {TEAM: blue}
    env_keys: [TRACKER_TOKEN]
    available_tools: [search]
