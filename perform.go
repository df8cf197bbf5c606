package mcpkeep

import (
	"encoding/json"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
)

// This file carries out the requests that mean more than sending them.

const (
	methodSubscribe   = "resources/subscribe"
	methodUnsubscribe = "resources/unsubscribe"
	methodSetLogLevel = "logging/setLevel"
	// methodDescribe is answered from the handshake, and never sent.
	methodDescribe = "mcpkeep/describe"
)

// isHandledApart reports whether Perform does more with a method than send it.
func isHandledApart(method string) bool {
	apart := []string{methodSubscribe, methodUnsubscribe, methodSetLogLevel, methodDescribe}
	return isNotification(method) || slices.Contains(apart, method)
}

// Perform makes one request on a connection, and notes what it sets up. It implements bridge.Lender.
func (e *entry) Perform(leg driver.Leg, r client.Request) client.Reply {
	switch {
	case r.Method == methodDescribe:
		return client.Reply{Result: leg.Conn.ServerInfo().Raw}
	case r.Method == methodSubscribe:
		return e.subscribe(leg, rawjson.TextAt(r.Params, "uri"), nil)
	case r.Method == methodUnsubscribe:
		e.Drop(leg.Conn, rawjson.TextAt(r.Params, "uri"))
		return client.Reply{Result: json.RawMessage("{}")}
	case r.Method == methodSetLogLevel:
		return e.setLogLevel(leg, rawjson.TextAt(r.Params, "level"))
	case isNotification(r.Method):
		return leg.Conn.Notify(leg.Context, r)
	case r.Method == methodCallTool:
		if failure := e.checkPin(rawjson.TextAt(r.Params, "name")); failure != nil {
			return client.Reply{Failure: failure}
		}
	}
	r.Timeout = e.config().Timeout
	return leg.Run(driver.Call{Request: r, Pinned: e.config().Tools.Pin, Canceller: e})
}

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// setLogLevel checks the level, since a modern server would refuse every later request for a wrong one.
func (e *entry) setLogLevel(leg driver.Leg, level string) client.Reply {
	if !slices.Contains(logLevels, level) {
		failure := fault.New(fault.Request, fault.BadArguments, "the log level %.50q is none of %v", level, logLevels)
		return client.Reply{Failure: failure}
	}
	reply := leg.Conn.SetLogLevel(leg.Context, level)
	if reply.Failure == nil {
		e.standing.mu.Lock()
		defer e.standing.mu.Unlock()
		e.standing.logLevel = level
	}
	return reply
}
