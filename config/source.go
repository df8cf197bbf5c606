package config

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// settleTime is how long new content must stay the same to count. YAML that is cut short is often
// still valid, with entries missing or a URL that ends early.
const settleTime = 250 * time.Millisecond

// A source is the file that one Config came from.
type source struct {
	loader Loader
	location
	text   []byte            // as loaded
	loaded map[string]Server // as loaded, whatever the program did to its Config since

	mu       sync.Mutex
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
	return text, err == nil && bytes.Equal(text, again)
}

func (s *source) load() (*Config, error) {
	text, err := s.read()
	if err != nil {
		return nil, err
	}
	return s.configFrom(text)
}

func (s *source) configFrom(text []byte) (*Config, error) {
	cfg, err := s.loader.parse(s.location, text)
	if err != nil {
		return nil, err
	}
	loaded := make(map[string]Server, len(cfg.Servers))
	for name, server := range cfg.Servers {
		loaded[name] = server.clone()
	}
	cfg.source = &source{
		loader: s.loader, location: s.location, text: text, loaded: loaded, seenText: text, lastGood: loaded,
	}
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

// Refresh returns server, the entry of that name, with the url, headers, auth settings and transport that
// have changed in c's file since it was loaded. The supervisor calls it before each redial and
// probe. enabled is false only if the file has since disabled or deleted the entry. With no file, or
// an unreadable or half-saved one, the last good content counts.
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
	if now.Err != nil || server.URL == "" || now.URL == "" { // a change of kind needs Apply
		return server, true
	}
	if now.URL != was.URL {
		server.URL = now.URL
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

// Watch yields c's file each time that its content has changed and then stayed the same for a
// quarter of a second, until ctx ends. An unusable file is yielded as an error, once. Pass each new
// config to the supervisor's Apply. A config with no file yields one error.
//
// It compares content rather than listening for events, so renames, symlink swaps and network
// mounts all work.
func (c *Config) Watch(ctx context.Context) iter.Seq2[*Config, error] {
	return func(yield func(*Config, error) bool) {
		if c.source == nil {
			yield(nil, Problem{Message: "this config was not loaded from a file"})
			return
		}
		reported, previous := c.source.text, c.source.text
		for timing.Sleep(ctx, settleTime) {
			text, err := c.source.reread()
			if err != nil {
				text = []byte("\x00" + err.Error()) // no readable file has a NUL
			}
			settled := bytes.Equal(text, previous)
			previous = text
			if !settled || bytes.Equal(text, reported) {
				continue
			}
			reported = text
			var next *Config
			if err == nil {
				next, err = c.source.configFrom(text)
			}
			if !yield(next, err) {
				return
			}
		}
	}
}
