package gateway

import (
	"bytes"
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// maxBatch bounds the messages in one batch. Its requests count against the client's limit like any others.
const maxBatch = 4 * maxRequests

// takesBatch reports whether data is a batch, from a client whose version has them.
func (c *client) takesBatch(data []byte) bool {
	version := c.currentTerms().Version
	return bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) && version != "" && version <= jsonrpc.SecondVersion
}

// beginBatch takes each message in turn. It returns nil if none needs a response, and otherwise what the caller must run.
func (c *client) beginBatch(data []byte, send func([]byte)) (run func() reply) {
	count := 0
	isArray := rawjson.Elements(data, func([]byte) { count++ })
	if !isArray || count == 0 || count > maxBatch {
		refusal := jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "a batch must be an array of 1 to %d messages, and none of this one was run", maxBatch)
		return func() reply { return c.owe(jsonrpc.EncodeResponse(nil, nil, refusal), refusal) }
	}
	var refusals []json.RawMessage
	var exchanges []*exchange
	rawjson.Elements(data, func(element []byte) {
		m, refusal := readMessage(element)
		var x *exchange
		switch {
		case refusal != nil:
		case !m.isRequest():
			c.receive(m)
			return
		case m.modern, m.Method == jsonrpc.Initialize:
			refusal = jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "this request cannot be part of a batch")
		default:
			x, refusal = c.begin(m, send, send)
		}
		if refusal != nil {
			refusals = append(refusals, m.refusedWith(refusal))
		} else {
			exchanges = append(exchanges, x)
		}
	})
	if refusals == nil && exchanges == nil {
		return nil
	}
	return func() reply { return c.runBatch(exchanges, refusals) }
}

func (c *client) runBatch(exchanges []*exchange, responses []json.RawMessage) reply {
	lines := make([][]byte, len(exchanges))
	var size atomic.Int64
	var running sync.WaitGroup
	for i, x := range exchanges {
		running.Go(func() {
			final := x.run()
			final.written() // or the rest of the batch would wait for it
			if lines[i] = final.line; final.line != nil && size.Add(int64(len(final.line))) > maxMessageBytes {
				lines[i] = x.refusedWith(mayHaveRun("the batch's responses are over the limit of %d MiB", maxMessageBytes>>20))
			}
		})
	}
	running.Wait()
	for _, line := range lines {
		if line != nil {
			responses = append(responses, line)
		}
	}
	if responses == nil {
		return c.owe(nil, nil)
	}
	return c.owe(rawjson.Array(responses...), nil)
}
