# yaml-language-server: $schema=../../docs/config.schema.json
x-patient: &patient
  timeout: 10m
  connect_timeout: 90

mcp_servers:
  files:
    command: npx
    args: ["-y", "@modelcontextprotocol/server-filesystem", "/srv/données"]
    env:
      LOG_LEVEL: debug
      UMASK: 0022
    idle_timeout_seconds: 600
    tools:
      exclude: [write_file, "move_*"]
  tracker:
    <<: *patient
    url: https://mcp.example.com/mcp
    headers:
      Authorization: Bearer ${TRACKER_TOKEN}
    protocol: 2026-07-28
    lazy: true
    retry:
      jitter: 0.5
  wiki:
    url: https://wiki.example.com/sse
    transport: sse
    auth: oauth
    enabled: false
