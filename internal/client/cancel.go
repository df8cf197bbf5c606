package client

import (
	"fmt"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

const (
	// maxCancellations bounds those that wait for the server. It is far more requests than a pipe holds.
	maxCancellations = 1 << 16
	// maxCancellers is how many are on their way at once over HTTP.
	maxCancellers = 16
)

// cancellations holds the ids of the requests that have been given up, until the server has been told.
type cancellations struct {
	ids     []int64
	senders int
}

// cancel tells the server, in the background, that a request has been given up.
func (c *Client) cancel(id int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.cancellations
	if c.life.Err() != nil || len(q.ids) == maxCancellations {
		return
	}
	q.ids = append(q.ids, id)
	if q.senders == 0 || q.senders < maxCancellers && transport.WaitsForResponse(c.transport) {
		q.senders++
		c.background.Go(c.sendCancellations)
	}
}

func (c *Client) sendCancellations() {
	for id := c.nextCancellation(); id != 0; id = c.nextCancellation() {
		params := fmt.Appendf(nil, `{"requestId":%d,"reason":"the client no longer waits for it"}`, id)
		notice := Request{Method: jsonrpc.Cancelled, Params: params}
		if transport.WaitsForResponse(c.transport) {
			c.Notify(c.life, notice)
			continue
		}
		c.noteUnanswered()
		c.transport.Send(c.life, c.encode(&notice, 0)) // with no time limit: a child that reads again finds the request
	}
}

// nextCancellation returns 0 to a sender that is to end.
func (c *Client) nextCancellation() (id int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &c.cancellations
	if len(q.ids) == 0 || c.life.Err() != nil {
		q.ids = nil
		q.senders--
		return 0
	}
	id, q.ids = q.ids[0], q.ids[1:]
	return id
}
