package config

import (
	"bytes"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/filewatch"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/base/writers"
)

// settleTime is how long new content must stay the same to count. YAML that is cut short is often
// still valid, with entries missing or a URL that ends early.
const settleTime = filewatch.SettleTime

// A source is the file that one Config came from.
type source struct {
	loader Loader
	location
	text   []byte            // as loaded
	loaded map[string]Server // as loaded, whatever the program did to its Config since

	ruleFiles []ruleFile
	view      view // as loaded, for Watch to start from

	mu       sync.Mutex // guards the two below, which Refresh keeps; the rest never changes
	seenText []byte
	lastGood map[string]Server
}

func (s *source) read() ([]byte, error) {
	text, err := textfile.ReadFile(s.absolute, maxFileBytes)
	if err != nil {
		return nil, fileProblem(s.name, err)
	}
	return text, nil
}

// reread refuses a pipe, which would block or give somebody else's input.
func (s *source) reread() ([]byte, error) {
	if info, err := os.Stat(s.absolute); err == nil && !info.Mode().IsRegular() {
		return nil, Problem{File: s.name, Message: "not a regular file, so it cannot be read again"}
	}
	return s.read()
}

// settledChange returns the file's content if it is new, and is not still being written.
func (s *source) settledChange() (text []byte, changed bool) {
	text, err := s.reread()
	s.mu.Lock()
	seen := s.seenText
	s.mu.Unlock()
	if err != nil || bytes.Equal(text, seen) {
		return nil, false
	}
	time.Sleep(settleTime)
	again, err := s.reread()
	return text, err == nil && bytes.Equal(text, again) && !s.mayBeCutShort(seen, text)
}

// mayBeCutShort is for a redial, which can go on with the old entry and look again the next time.
func (s *source) mayBeCutShort(was, now []byte) bool {
	info, err := os.Stat(s.absolute)
	justShortened := err == nil && bytes.HasPrefix(was, now) && time.Since(info.ModTime()).Abs() < doubtTime
	return justShortened || endsMidLine(was, now) || writers.Of(s.absolute) == writers.Some && !isWholeJSON(now)
}

// loadPatience bounds the wait for a writer at the first load. Some programs write a file, and keep it open.
const loadPatience = 2 * time.Second

func (s *source) load() (*Config, error) {
	text, err := s.read()
	for waited := time.Duration(0); err == nil && waited < loadPatience && s.mayGrow(text); waited += settleTime {
		time.Sleep(settleTime)
		text, err = s.read()
	}
	if err != nil {
		return nil, err
	}
	return s.configFrom(text)
}

// mayGrow reports whether text may be only the start of what is being saved.
func (s *source) mayGrow(text []byte) bool {
	if info, err := os.Stat(s.absolute); err != nil || !info.Mode().IsRegular() {
		return false
	}
	open := writers.Of(s.absolute) == writers.Some
	again, err := s.read()
	changed := err == nil && !bytes.Equal(text, again)
	return (open || changed) && !isWholeJSON(text)
}

func (s *source) configFrom(text []byte) (*Config, error) {
	doc, err := s.loader.open(s.location, text)
	if err != nil {
		return nil, fileProblem(s.name, err)
	}
	cfg := doc.config()
	loaded := make(map[string]Server, len(cfg.Servers))
	for name, server := range cfg.Servers {
		loaded[name] = server.clone()
	}
	cfg.source = &source{
		loader: s.loader, location: s.location, text: text, loaded: loaded, seenText: text, lastGood: loaded,
		ruleFiles: doc.ruleFiles, view: doc.view,
	}
	info, _ := os.Stat(s.absolute)
	doc.view[s.absolute] = sighting{info: info, text: text}
	return cfg, nil
}

// current returns an entry as the file last held it in good order.
func (s *source) current(name string) (Server, bool) {
	text, changed := s.settledChange()
	s.mu.Lock()
	defer s.mu.Unlock()
	if changed && !bytes.Equal(text, s.seenText) {
		s.seenText = text
		if cfg, err := s.loader.parse(s.location, text); err == nil {
			for name, server := range cfg.Servers {
				if previous, had := s.lastGood[name]; server.Err != nil && had {
					cfg.Servers[name] = previous
				}
			}
			s.lastGood = cfg.Servers
		}
	}
	server, listed := s.lastGood[name]
	return server, listed
}

// Refresh returns server, the entry of that name, with the url, headers, helpers, auth and TLS settings and transport
// that have changed in c's file since it was loaded. A new url that comes with a new restriction needs Apply.
// The supervisor calls it before each redial and probe. enabled is false only if the file has since disabled or
// deleted the entry. With no file, or an unreadable or half-saved one, the last good content counts.
//
// A call that finds new content waits a quarter of a second to see that it stays the same.
// Refresh is safe for concurrent use.
func (c *Config) Refresh(name string, server Server) (_ Server, enabled bool) {
	if c.source == nil {
		return server, true
	}
	was, fromFile := c.source.loaded[name]
	if !fromFile {
		return server, true
	}
	now, listed := c.source.current(name)
	if !listed || now.Disabled {
		return server, was.Disabled
	}
	// A secret that was meant for another program must not reach this one. To drop a variable lifts a restriction.
	sameProgram := now.Err == nil && now.Command == was.Command && slices.Equal(now.Args, was.Args) && now.Cwd == was.Cwd
	if sameProgram && !maps.Equal(now.EnvHelper, was.EnvHelper) && !lifts(was.WithDefaults(), now.WithDefaults()) {
		server.EnvHelper, server.AllowShellDownload = maps.Clone(now.EnvHelper), now.AllowShellDownload
	}
	if now.Err != nil || server.URL == "" || now.URL == "" { // a change of kind needs Apply
		return server, true
	}
	if now.URL != was.URL {
		if addsRestriction(was, now) { // which was meant for the new server, and needs Apply
			return server, true
		}
		server.URL = now.URL
	}
	if now.TLS != was.TLS {
		server.TLS = now.TLS
	}
	if now.IdentityHeader != was.IdentityHeader {
		server.IdentityHeader = now.IdentityHeader
	}
	if !maps.Equal(now.Headers, was.Headers) {
		server.Headers = now.Headers
	}
	if now.HeadersHelper != was.HeadersHelper {
		server.HeadersHelper, server.Cwd, server.Env = now.HeadersHelper, now.Cwd, now.Env
	}
	if !reflect.DeepEqual(now.OAuth, was.OAuth) {
		server.OAuth = now.OAuth
	}
	if now.NoOAuth != was.NoOAuth {
		server.NoOAuth = now.NoOAuth
	}
	if now.Transport != was.Transport {
		server.Transport = now.Transport
	}
	server = server.clone()
	for _, secret := range now.Secrets {
		if !slices.Contains(server.Secrets, secret) {
			server.Secrets = append(server.Secrets, secret)
		}
	}
	return server, true
}

// addsRestriction reports whether an edit of a remote entry has one that Refresh does not take up.
func addsRestriction(was, now Server) bool {
	was.Headers, was.Cwd, was.Env, was.NoOAuth, was.TLS, was.Disabled = now.Headers, now.Cwd, now.Env, now.NoOAuth, now.TLS, false
	return lifts(now.WithDefaults(), was.WithDefaults())
}
