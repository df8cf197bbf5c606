// Package osv asks the OSV database whether the package that a launcher would run is known malware.
package osv

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
)

// Endpoint is OSV's public query API.
const Endpoint = "https://api.osv.dev/v1/query"

const (
	cacheFor     = time.Hour
	maxPages     = 10
	maxPageBytes = 32 << 20
)

// Checker remembers its answers for an hour. It is safe for concurrent use.
type Checker struct {
	Endpoint string

	mu    sync.Mutex
	known map[Package]verdict
}

type verdict struct {
	advisory string
	at       time.Time
}

// Check returns the id of a malware advisory on p, or "". With no version, one on any version counts.
func (c *Checker) Check(ctx context.Context, p Package) (string, error) {
	c.mu.Lock()
	last, isKnown := c.known[p]
	c.mu.Unlock()
	if isKnown && time.Since(last.at) < cacheFor {
		return last.advisory, nil
	}
	id, err := c.query(ctx, p)
	if err != nil {
		return last.advisory, err // an outage does not clear a package that was known to be bad
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		c.known = map[Package]verdict{}
	}
	c.known[p] = verdict{id, time.Now()}
	return id, nil
}

type request struct {
	Package struct {
		Name      string `json:"name"`
		Ecosystem string `json:"ecosystem"`
	} `json:"package"`
	Version   string `json:"version,omitempty"`
	PageToken string `json:"page_token,omitempty"`
}

type response struct {
	Vulns         []advisory `json:"vulns"`
	NextPageToken string     `json:"next_page_token"`
}

func (c *Checker) query(ctx context.Context, p Package) (string, error) {
	network := httpnet.New(nil, 1)
	defer network.Close()
	query := request{Version: p.Version}
	query.Package.Name, query.Package.Ecosystem = p.Name, p.Ecosystem
	for range maxPages {
		page, err := c.post(ctx, &http.Client{Transport: network.Transport}, query)
		if err != nil {
			return "", err
		}
		for _, vuln := range page.Vulns {
			if id := vuln.malwareID(p.Version); id != "" {
				return id, nil
			}
		}
		if page.NextPageToken == "" {
			return "", nil
		}
		query.PageToken = page.NextPageToken
	}
	return "", fmt.Errorf("more than %d pages of advisories", maxPages)
}

func (c *Checker) post(ctx context.Context, client *http.Client, query request) (page response, err error) {
	body, err := json.Marshal(query)
	if err != nil {
		return page, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.Endpoint, bytes.NewReader(body))
	if err != nil {
		return page, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	if err != nil {
		return page, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return page, fmt.Errorf("OSV answered HTTP %d", resp.StatusCode)
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxPageBytes)).Decode(&page)
	return page, err
}
