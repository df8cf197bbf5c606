# Scenarios of the official conformance suite that mcpkeep is known to fail.
client:
  # DPoP binds a token to a key, with a signed proof on the token request and on every call. The
  # go-sdk's authorization code handler has no hook for either, and x/oauth2 has none for the proof.
  - auth/dpop
  - auth/dpop-nonce
  # This needs a person's ID token from the company's identity provider, which is a second login
  # that mcpkeep has no config or store for.
  - auth/enterprise-managed-authorization
