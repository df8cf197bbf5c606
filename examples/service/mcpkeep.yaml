mcp_servers:
  tracker:
    url: https://mcp.example.com/mcp
    auth: oauth
    instance: user
  browser:
    command: npx
    args: [-y, "@playwright/mcp@0.0.86", --headless, --isolated]
    instance: conversation
