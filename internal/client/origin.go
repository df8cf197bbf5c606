package client

import (
	"encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file works out whose a message of the server's is. What has no proven owner is nobody's.

// callers sums up who has had the server do anything on a connection. That a call has returned, or has been
// given up, does not show that the server is done with it, so nobody is ever forgotten.
type callers struct {
	// party and host are the latest caller's, and are nil before the first.
	party *inbound.Party
	host  *inbound.Host

	manyPeople, manyHosts bool
}

func (all *callers) add(peer *inbound.Peer) {
	if peer.Party == nil { // the host's set-up is for all its callers
		return
	}
	if all.party != nil && !all.isLatest(peer) {
		all.manyPeople = true
		all.manyHosts = all.manyHosts || peer.Host != all.host
	}
	all.party, all.host = peer.Party, peer.Host
}

// isLatest reports whether peer is the same person as the latest caller.
func (all *callers) isLatest(peer *inbound.Peer) bool {
	party := peer.Party
	if party == nil || party == all.party {
		return party == all.party
	}
	return party.IsSamePerson(all.party) && peer.Host == all.host
}

// peerOfRequest returns who a request, or the task that it started, was made for. The caller holds Client.mu.
func (l *ledger) peerOfRequest(id int64) *inbound.Peer {
	if w := l.waiting[id]; w != nil {
		return w.peer
	}
	for t := range l.followed {
		if id != 0 && t.requestID == id {
			return t.peer
		}
	}
	return nil
}

// peerOfTask returns who follows a task, or waits for its result. The caller holds Client.mu.
func (l *ledger) peerOfTask(id string) *inbound.Peer {
	var latest *task
	for t := range l.followed {
		if t.id == id && (latest == nil || t.requestID > latest.requestID) {
			latest = t
		}
	}
	if latest != nil {
		return latest.peer
	}
	for _, w := range l.waiting {
		if w.taskID == id && w.peer != nil {
			return w.peer
		}
	}
	return nil
}

// originOf is exact if the message names a task of a caller's, or else came on the stream of a caller's request.
// Any other can come of any call that the connection has carried, which tells only if all were one person's.
func (c *Client) originOf(m *jsonrpc.Message, during int64) inbound.Origin {
	taskID := taskNamedBy(m.Method, m.Params)
	c.mu.Lock()
	defer c.mu.Unlock()
	var peer *inbound.Peer
	if taskID != "" {
		peer = c.peerOfTask(taskID)
	}
	namesAnothers := taskID != "" && peer == nil && c.callers.manyPeople
	if peer == nil && !namesAnothers {
		peer = c.peerOfRequest(during)
	}
	if peer != nil {
		return inbound.Origin{Peer: peer, Exact: true}
	}
	all := &c.callers
	origin := inbound.Origin{Host: all.host, Ambiguous: all.manyPeople || namesAnothers, AmongHosts: all.manyHosts}
	if !origin.Ambiguous {
		origin.Peer, origin.Ambiguous = c.oldestUnderWay()
	}
	return origin
}

func taskNamedBy(method string, params json.RawMessage) string {
	if method == jsonrpc.TaskStatus {
		return rawjson.TextAt(params, "taskId")
	}
	return rawjson.TextAt(params, "_meta", jsonrpc.RelatedTaskKey, "taskId")
}

// oldestUnderWay returns the sole caller's oldest call or task, unless they are in several conversations.
// Until there is a caller, a listing will do. The caller holds Client.mu.
func (l *ledger) oldestUnderWay() (oldest *inbound.Peer, ambiguous bool) {
	var oldestID int64
	consider := func(id int64, peer *inbound.Peer) {
		if l.callers.party != nil && !l.callers.isLatest(peer) {
			return
		}
		ambiguous = ambiguous || oldest != nil && oldest.Party != peer.Party
		if oldest == nil || id < oldestID {
			oldest, oldestID = peer, id
		}
	}
	for id, w := range l.waiting {
		if w.peer != nil && !w.settled {
			consider(id, w.peer)
		}
	}
	for t := range l.followed {
		consider(t.requestID, t.peer)
	}
	if ambiguous {
		return nil, true
	}
	return oldest, false
}
