package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file finds the server that a URI is for, when several are merged.

const (
	// ownerGrace is how long a server that should be free to answer has to claim a URI that another matches.
	ownerGrace = time.Second
	// A URI that is more than one server's gets one of these before it, and then the server's name. An app's view
	// must keep its scheme.
	qualifier, viewQualifier = "mcpkeep://", "ui://mcpkeep/"
)

func qualify(server, uri string) string {
	if strings.HasPrefix(uri, "ui:") {
		return viewQualifier + url.PathEscape(server) + "/" + uri
	}
	return qualifier + url.PathEscape(server) + "/" + uri
}

func looksQualified(uri string) bool {
	return strings.HasPrefix(uri, qualifier) || strings.HasPrefix(uri, viewQualifier)
}

// splitURI undoes qualify.
func (u *upstream) splitURI(uri string) (server, own string, isQualified bool) {
	if u.g.standsIn() || !looksQualified(uri) {
		return "", uri, false
	}
	escaped, own, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(uri, qualifier), viewQualifier), "/")
	server, _ = url.PathUnescape(escaped)
	if _, known := u.entries.Load().Servers[server]; !known {
		return "", uri, false
	}
	return server, own, true
}

// routeResource returns the server, and its own URI for the resource. It never tries a URI on one server after
// another, which would show it to those that it is not for.
func (x *exchange) routeResource(uri string) (server, own string, _ error) {
	talk, u := x.conversation, x.conversation.up
	if u.g.standsIn() {
		return u.g.opts.Server, uri, nil
	}
	if server, own, isQualified := u.splitURI(uri); isQualified {
		return server, own, nil
	}
	owners, isSure := talk.ownersOf(uri)
	if !isSure {
		talk.learnOwners(x.ctx, uri, len(owners) == 1)
		owners, _ = talk.ownersOf(uri)
	}
	if len(owners) == 1 {
		return owners[0], uri, nil
	}
	refusal := jsonrpc.Errorf(jsonrpc.CodeResourceNotFound, "resource not found: no server lists it, or a template for it")
	if len(owners) > 1 {
		var choices []string
		for _, owner := range owners {
			choices = append(choices, qualify(owner, uri[:min(len(uri), longestKey)]))
		}
		refusal = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "several servers have that resource: ask for %s", strings.Join(choices, " or "))
	}
	refusal.Data = object{"uri": rawjson.Quote(uri)}.Encode()
	return "", "", withOutcome(refusal, mcpkeep.OutcomeNotSent)
}

// ownersOf returns the servers that list the URI; or else that have named it, as a tool's view or in a link; or else
// that have the best template. Failing that it guesses: the only one that uses its scheme, or has resources at all.
func (talk *conversation) ownersOf(uri string) (owners []string, isSure bool) {
	all := talk.claimants()
	if owners = all.making(claimOnURI(uri)); owners != nil {
		return owners, true
	}
	if owners = talk.summarizeTools().views[uri]; owners != nil {
		return owners, true
	}
	if server := talk.links.get(uri); server != "" {
		return []string{server}, true
	}
	if owners = all.byTemplate(uri); owners != nil {
		return owners, true
	}
	if owners = all.making(claimOnScheme(uri)); len(owners) == 1 {
		return owners, false
	}
	if candidates := talk.listsOf(jsonrpc.ListResources); len(candidates) == 1 {
		return []string{candidates[0].server}, false
	}
	return nil, false
}

// learnOwners fetches the servers' lists, until it is clear enough whose the URI is. Once some server matches, one that
// is busy with a call is not waited for: had the client got the URI from that one, the gateway would have seen it.
func (talk *conversation) learnOwners(ctx context.Context, uri string, hasGuess bool) {
	u := talk.up
	learn := func(ctx context.Context, server string) {
		u.awaitServer(ctx, server, firstListWait)
		if _, isUp := talk.descriptions()[server]; !isUp {
			return
		}
		var fetching sync.WaitGroup
		for _, c := range talk.claimants() {
			isFreshEnough := hasGuess && time.Since(c.fetched) < sideWait
			if c.server == server && !isFreshEnough {
				fetching.Go(func() { talk.refreshList(ctx, c.listKey) })
			}
		}
		fetching.Wait()
	}
	u.askAll(ctx, learn, ownerGrace, func(pending []string, graceIsOver bool) bool {
		owners, isSure := talk.ownersOf(uri)
		return owners != nil && !slices.ContainsFunc(pending, func(server string) bool {
			return !u.isBusy(server) && (!graceIsOver || !isSure && !u.hasBeenReady(server))
		})
	})
}

// withClientsURIs makes each URI that a server names in a result lead back to that server.
func (x *exchange) withClientsURIs(server string, result json.RawMessage) json.RawMessage {
	talk := x.conversation
	switch {
	case talk.up.g.standsIn():
	case x.Method == jsonrpc.ReadResource && x.isQualified:
		return replaceEach(result, "contents", func(contents json.RawMessage) json.RawMessage {
			return rawjson.With(contents, "uri", rawjson.Quote(qualify(server, rawjson.TextAt(contents, "uri"))))
		})
	case !bytes.Contains(result, []byte(`"resource_link"`)):
	case x.Method == jsonrpc.GetPrompt:
		return replaceEach(result, "messages", func(message json.RawMessage) json.RawMessage {
			if content := rawjson.Get(message, "content"); content != nil {
				return rawjson.With(message, "content", talk.noteLink(server, content))
			}
			return message
		})
	default:
		return replaceEach(result, "content", func(block json.RawMessage) json.RawMessage { return talk.noteLink(server, block) })
	}
	return result
}

// noteLink remembers whose a link is. If its URI is another server's already, the link gets one of its own.
func (talk *conversation) noteLink(server string, block json.RawMessage) json.RawMessage {
	uri := rawjson.TextAt(block, "uri")
	if rawjson.TextAt(block, "type") != "resource_link" || uri == "" {
		return block
	}
	owners, isSure := talk.ownersOf(uri)
	isAnothers := looksQualified(uri) || isSure && !slices.Equal(owners, []string{server})
	isOnTheWeb := strings.HasPrefix(uri, "https://") || strings.HasPrefix(uri, "http://") // a client may fetch it itself
	if !isAnothers && (isSure || talk.links.put(uri, server)) || isOnTheWeb {
		return block
	}
	return rawjson.With(block, "uri", rawjson.Quote(qualify(server, uri)))
}

// replaceEach changes the objects in one of a result's arrays.
func replaceEach(result json.RawMessage, key string, replace func(json.RawMessage) json.RawMessage) json.RawMessage {
	written := rawjson.Get(result, key)
	replaced := append(make([]byte, 0, len(written)), '[')
	isArray := rawjson.Elements(written, func(element []byte) {
		if len(replaced) > len("[") {
			replaced = append(replaced, ',')
		}
		if len(rawjson.Inside(element)) > 0 && rawjson.IsObject(element) {
			element = replace(element)
		}
		replaced = append(replaced, element...)
	})
	if replaced = append(replaced, ']'); !isArray || bytes.Equal(replaced, written) {
		return result
	}
	return rawjson.With(result, key, replaced)
}
