# Scenarios of the official conformance suite that mcpkeep is known to fail.
client: []
