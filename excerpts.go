package mcpkeep

import (
	"cmp"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// Excerpts returns the first limit bytes of the request's params and of its result, as text for a log, with the
// server's secrets masked. Call it within [Options.OnCall]. Both are empty if the server is no longer there,
// since its secrets are then not known.
func (r CallRecord) Excerpts(limit int) (params, result string) {
	if r.servers == nil {
		return "", ""
	}
	l := r.servers.Find(server.Label(r.Server, r.Instance))
	if l == nil {
		return "", ""
	}
	if r.response != nil {
		answerer := cmp.Or(r.response.source.Lease, l) // an interceptor may have chosen another server
		result = excerpt(answerer.Connector.Secrets, r.response.Result, limit)
	}
	return excerpt(l.Connector.Secrets, r.params, limit), result
}

func excerpt(secrets *redact.Redactor, data []byte, limit int) string {
	if len(data) <= limit {
		return secrets.Text(string(data))
	}
	return secrets.Unfinished(strings.ToValidUTF8(string(data[:max(limit, 0)]), "")) + "…"
}
