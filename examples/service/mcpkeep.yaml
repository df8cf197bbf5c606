mcp_servers:
  tracker:
    url: https://mcp.example.com/mcp
    auth: oauth
    instance: user
    max_instances: 1000
  browser:
    command: npx
    args: [-y, "@playwright/mcp@0.0.86", --headless, --isolated]
    instance: conversation
