// Package calllog stores the records of finished calls in a state directory, and reads them back.
//
// Each process appends lines of JSON to calls/ID-N.jsonl. When a file is full it begins the next, and removes
// all but the one before. No file is shared or renamed, so neither writers nor readers need a lock.
package calllog

import (
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep"
)

const (
	// version is in each line. A new member that an older reader can do without needs no new version.
	version        = 1
	folder, suffix = "calls", ".jsonl"
)

// Call is one finished request. Its members are a stored format.
type Call struct {
	At time.Time `json:"at"`
	// Gateway is the id of the process that made the call, and Folder its working directory.
	Gateway  int    `json:"gateway"`
	Folder   string `json:"folder,omitempty"`
	Client   string `json:"client,omitempty"`
	Server   string `json:"server"`
	Instance string `json:"instance,omitempty"`
	Method   string `json:"method,omitempty"`
	Tool     string `json:"tool,omitempty"`

	Seconds     float64         `json:"seconds"`
	ParamsBytes int             `json:"params_bytes"`
	ResultBytes int             `json:"result_bytes"`
	Outcome     mcpkeep.Outcome `json:"outcome"`
	Cause       string          `json:"cause,omitempty"`
	Code        int64           `json:"code,omitempty"`

	// Params and Result are there only if they were asked for. They are text, since a long one is cut.
	Params string `json:"params,omitempty"`
	Result string `json:"result,omitempty"`
	// Missed counts the calls of this process, just before this one, that could not be written.
	Missed int `json:"missed,omitempty"`
}

// Label is as in [mcpkeep.Status].
func (c Call) Label() string { return mcpkeep.Status{Server: c.Server, Instance: c.Instance}.Label() }

// Failed reports whether the call went wrong. A client's trying a method that the server lacks is routine, and did not.
func (c Call) Failed() bool {
	return c.Outcome != mcpkeep.OutcomeOK && (c.Tool != "" || c.Code != jsonrpc.CodeMethodNotFound)
}

type line struct {
	Version int `json:"version"`
	Call
}
