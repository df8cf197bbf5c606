package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

// Store keeps opaque records. The public TokenStore documents the contract.
type Store interface {
	Load(ctx context.Context, key string) ([]byte, error)
	Save(ctx context.Context, key string, record []byte) error
	Delete(ctx context.Context, key string) error
	Lock(ctx context.Context, key string) (unlock func(), err error)
}

const (
	recordVersion  = 1
	maxRecordBytes = 1 << 20
)

// A record is all that is stored for one server.
type record struct {
	Version int `json:"version"`
	// Issuer names the grant in use. Credentials from one issuer are never sent to another.
	Issuer string           `json:"issuer,omitempty"`
	Grants map[string]grant `json:"grants,omitempty"`
	// WantedScopes are those that the server has asked for since, for the next login.
	WantedScopes []string `json:"wanted_scopes,omitempty"`
}

// A grant is a token and all that is needed to renew it.
type grant struct {
	// Login changes at each login, and not at a refresh.
	Login        string    `json:"login,omitempty"`
	Resource     string    `json:"resource"`
	TokenURL     string    `json:"token_url"`
	ClientID     string    `json:"client_id"`
	ClientSecret string    `json:"client_secret,omitempty"` // only of a client that registered itself
	BasicAuth    *bool     `json:"basic_auth,omitempty"`    // nil where the issuer has not said
	Scopes       []string  `json:"scopes,omitempty"`
	AccessToken  string    `json:"access_token"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	RenewAt      time.Time `json:"renew_at,omitzero"`
	Expiry       time.Time `json:"expiry,omitzero"`
}

func (r record) grant() grant { return r.Grants[r.Issuer] }

func (r record) with(issuer string, g grant) record {
	grants := map[string]grant{}
	for name, other := range r.Grants {
		grants[name] = other
	}
	grants[issuer] = g
	return record{Version: recordVersion, Issuer: issuer, Grants: grants, WantedScopes: r.WantedScopes}
}

var errDamaged = errors.New("is damaged, or from a newer release")

func decodeRecord(data []byte) (r record, err error) {
	if data != nil && (len(data) > maxRecordBytes || json.Unmarshal(data, &r) != nil || r.Version != recordVersion) {
		return record{}, errDamaged
	}
	return r, nil
}

// FileStore keeps each record in a file of its own in a folder.
type FileStore string

func (dir FileStore) path(key string) string { return filepath.Join(string(dir), key+".json") }

// Load implements Store.
func (dir FileStore) Load(_ context.Context, key string) ([]byte, error) {
	if info, err := os.Stat(dir.path(key)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil && info.Size() > maxRecordBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", dir.path(key), maxRecordBytes)
	}
	return os.ReadFile(dir.path(key))
}

// Save implements Store.
func (dir FileStore) Save(_ context.Context, key string, record []byte) error {
	return statefile.Write(dir.path(key), record)
}

// Delete implements Store.
func (dir FileStore) Delete(_ context.Context, key string) error {
	if err := os.Remove(dir.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Lock implements Store.
func (dir FileStore) Lock(ctx context.Context, key string) (func(), error) {
	return statefile.Lock(ctx, filepath.Join(string(dir), key+".lock"))
}

// MemoryStore keeps records for the life of a supervisor. The zero value is ready to use.
type MemoryStore struct {
	mu      sync.Mutex
	records map[string][]byte
	locks   map[string]chan struct{}
}

// Load implements Store.
func (m *MemoryStore) Load(_ context.Context, key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[key], nil
}

// Save implements Store.
func (m *MemoryStore) Save(_ context.Context, key string, record []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records == nil {
		m.records = map[string][]byte{}
	}
	m.records[key] = record
	return nil
}

// Delete implements Store.
func (m *MemoryStore) Delete(ctx context.Context, key string) error { return m.Save(ctx, key, nil) }

// Lock implements Store.
func (m *MemoryStore) Lock(ctx context.Context, key string) (func(), error) {
	m.mu.Lock()
	if m.locks == nil {
		m.locks = map[string]chan struct{}{}
	}
	if m.locks[key] == nil {
		m.locks[key] = make(chan struct{}, 1)
	}
	lock := m.locks[key]
	m.mu.Unlock()
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
