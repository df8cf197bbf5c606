# Each key of the native format, with a value that is not its default.
mcp_servers:
  process:
    command: server
    args: [-v]
    env: {MODE: fast}
    env_helper: {TOKEN: print-token}
    watch: "${workspaceFolder}"
    cwd: /srv
    allow_shell_download: true
    malware_check: true
    malware_allow: left-pad
    roots: ["file:///srv/notes"]
    max_timeout: 1h
    protocol: legacy
    lazy: true
    instance: conversation
    max_instances: 17
    trust: untrusted
    timeout: 11
    connect_timeout: 12
    keepalive_interval: 13
    idle_timeout_seconds: 14
    max_lifetime_seconds: 15
    supports_parallel_tool_calls: true
    max_concurrent_calls: 16
    max_message_bytes: 1048576
    retry: {first_retries: 0, retries: 9, delay: 2, max_delay: 20, probe_delay: 3, max_probe_delay: 30, jitter: 0}
    breaker: {enabled: false, failures: 7, cooldown: 8}
    tools: {include: "get_*", exclude: [get_key], retry_safe: [get_a, get_b], resources: false, prompts: false,
      pin: true, timeouts: {"build_*": 10m}}
    sampling:
      enabled: false
      model: small
      allowed_models: [small, large]
      max_tokens_cap: 100
      timeout: 17
      max_rpm: 2
      max_tool_rounds: 0
      log_level: warning
    elicitation: {enabled: false, timeout: 18}
  nested:
    command: server
    enabled: false
    lifecycle: {idle_timeout_seconds: 19, max_lifetime_seconds: 1h}
  remote:
    url: https://mcp.example.com/mcp
    headers: {X-Team: blue}
    headers_helper: print-headers "${TEAM}"
    cwd: /srv
    trust: always_ask
    session: {idle_timeout: 22, max_lifetime: 23}
    transport: sse
    skip_preflight: true
    strict_redirect_headers: true
    ssl_verify: ca.pem
    client_cert: me.pem
    client_key: me.key
    identity_header: {name: X-User, value_from: static, value: ada}
    auth: oauth
    oauth:
      flow: client_credentials
      client_id: id
      client_secret: hush
      token_endpoint_auth_method: client_secret_post
      private_key_file: key.pem
      assertion_file: jwt
      scope: [read, write]
      client_name: agent
      client_metadata_url: https://example.com/client.json
      redirect_port: 8080
      redirect_uri: http://127.0.0.1:8080/done
      timeout: 21
