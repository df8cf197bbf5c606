package mcpkeep

import (
	"slices"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/advice"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/shell"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// Report is a [Status] with what a person needs in order to act on it. It holds no secret.
// A main instance's Warnings begin with the config's own about the entry.
type Report struct {
	Status
	// Fix says what to try, if there is an Error. Its wording may change.
	Fix string `json:"fix,omitempty"`
	// Endpoint is the entry's URL, or its command as one would type it.
	Endpoint string `json:"endpoint,omitempty"`
	// Client is the name that the instance is given for its client, unless that is just mcpkeep.
	Client string `json:"client,omitempty"`
	// Log is the file that a child's stderr goes to, if there is a state directory.
	Log string `json:"log,omitempty"`
	// DownSince is when a server that is not serving stopped working. Unlike Since, it outlasts retries and probes.
	DownSince time.Time `json:"down_since,omitzero"`
}

// Reports is [Supervisor.Status] for a person to read. It costs more.
func (s *Supervisor) Reports() []Report {
	definitions := map[string]*server.Definition{}
	for _, d := range s.servers.Definitions() {
		definitions[d.Name] = d
	}
	statuses := s.Status()
	all := make([]Report, len(statuses))
	for i, status := range statuses {
		all[i] = Report{Status: status, Client: s.ClientName()}
		if d := definitions[status.Server]; d != nil { // or else it has only just been added
			all[i].addEntry(d)
		}
		if l := s.servers.Find(status.Label()); l != nil {
			all[i].addLease(l)
		}
	}
	return all
}

func (r *Report) addEntry(d *server.Definition) {
	if r.Instance == "" {
		r.Warnings = append(warningsAbout(d.Name, d), r.Warnings...)
	}
	r.Endpoint = endpointOf(d.Entry())
	if r.Error != "" {
		r.Fix = advice.For(advice.Failure{Cause: r.Cause, Error: r.Error, Step: r.Step, Transport: r.Transport}, d.Entry())
	}
}

func (r *Report) addLease(l *server.Lease) {
	if own := l.Connector.Owner.Client; own != nil {
		r.Client = own.Name
	}
	if r.Transport == config.Stdio {
		r.Log = l.Connector.LogPath()
	}
	if !r.State.Serving() && r.Error != "" {
		r.DownSince = l.Instance.Outages().DownSince
	}
}

// endpointOf masks each word before it is quoted, since quoting could disguise a secret.
func endpointOf(entry *config.Server) string {
	const longest = 2000
	secrets := redact.New(entry.AllSecrets()...)
	if entry.URL != "" || entry.Command == "" {
		return secrets.Excerpt(entry.URL, longest)
	}
	var words []string
	for _, word := range append([]string{entry.Command}, entry.Args...) {
		words = append(words, shell.Word(secrets.Text(word)))
	}
	return redact.Clip(strings.Join(words, " "), longest)
}

func warningsAbout(name string, d *server.Definition) (texts []string) {
	for _, warning := range d.Warnings() {
		if warning.Server == name {
			texts = append(texts, warning.Error())
		}
	}
	return texts
}

// ConfigWarnings returns the warnings of the servers' config that are about no one entry.
func (s *Supervisor) ConfigWarnings() (texts []string) {
	for _, d := range s.servers.Definitions() {
		for _, text := range warningsAbout("", d) {
			if !slices.Contains(texts, text) {
				texts = append(texts, text)
			}
		}
	}
	return texts
}

// ClientName returns the name in [Options.Client], or "". Behind a gateway on stdio, that is its client's.
func (s *Supervisor) ClientName() string {
	if s.opts.Client == nil {
		return ""
	}
	return s.opts.Client.Name
}
