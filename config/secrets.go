package config

import (
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// AllSecrets returns every value of the entry that must not be shown: Secrets, and those found in its other fields.
func (s Server) AllSecrets() []string {
	secrets := slices.Concat(redact.InEndpoint(s.URL, s.Args, s.Env, s.Headers), s.Secrets)
	if identity := s.IdentityHeader; !identity.FromProfile {
		secrets = append(secrets, redact.InSetting(identity.Name, identity.Value)...)
	}
	if s.OAuth != nil {
		secrets = append(secrets, s.OAuth.secrets()...)
	}
	return secrets
}

// masked changes a copy that WithDefaults made. No header or variable is shown, however plain it looks,
// and no helper, since a line of shell can hold a credential anywhere.
func (s Server) masked() Server {
	hide := redact.New(s.AllSecrets()...).Text
	for _, field := range []*string{
		&s.Command, &s.Cwd, &s.URL, &s.IdentityHeader.Value, &s.Sampling.Model,
		&s.TLS.CAFile, &s.TLS.CertFile, &s.TLS.KeyFile,
	} {
		*field = hide(*field)
	}
	for _, texts := range [][]string{
		s.Args, s.Watch, s.Roots, s.MalwareAllow, s.Tools.Include, s.Tools.Exclude, s.Tools.RetrySafe, s.Sampling.AllowedModels,
	} {
		for i, text := range texts {
			texts[i] = hide(text)
		}
	}
	for _, set := range []map[string]string{s.Env, s.EnvHelper, s.Headers} {
		for name := range set {
			set[name] = redact.Mask
		}
	}
	if s.HeadersHelper != "" {
		s.HeadersHelper = redact.Mask
	}
	if s.OAuth != nil {
		s.OAuth.mask(hide)
	}
	return s
}
