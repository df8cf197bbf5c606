package mcpkeep

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/sdkbridge"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
)

// This file applies an entry's policy to a request: filters, pins, trust and timeouts.

// Interrupt implements driver.Caller.
func (r *request) Interrupt() <-chan struct{} { return r.entry.retired }

// Prepare implements driver.Caller.
func (r *request) Prepare(
	ctx context.Context, tools *listing.Listing, info *client.ServerInfo, plan *driver.Plan,
) *fault.Error {
	policy := r.entry.config()
	plan.Method, plan.Params, plan.Meta = r.method, r.params, r.rawMeta
	plan.Due = timeoutOf(policy, r.tool)
	plan.Timeout = cmp.Or(max(r.timeout, 0), plan.Due)
	plan.MaxTimeout = cmp.Or(r.maxTimeout, policy.MaxTimeout)
	plan.Canceller = r.entry
	plan.For = r.peer
	plan.For.Host, plan.For.Party = r.entry.host, &r.conversation.party
	// A legacy task's questions come as requests, and so pass the trust policy either way.
	plan.KeepsInput = r.unfollowed && !policy.Untrusted
	plan.KeepsTasks = plan.KeepsInput || r.unfollowed && !info.Modern
	switch {
	case r.borrower != nil:
		plan.Run = r.entry.lend(r.borrower)
		return r.approve(ctx, policy.Untrusted)
	case r.method == methodCallTool:
		return r.planTool(ctx, tools, info, plan)
	}
	return r.planOther(ctx, plan)
}

func (r *request) planTool(
	ctx context.Context, tools *listing.Listing, info *client.ServerInfo, plan *driver.Plan,
) *fault.Error {
	e, policy := r.entry, r.entry.config()
	r.utilityResult = nil
	tool := tools.Find(r.tool)
	switch {
	case !catalog.Allowed(policy.Tools, r.tool): // the filters may have changed while the call waited
		return filteredOut()
	case tool == nil:
		return r.planUtility(ctx, tools, plan)
	}
	if failure := e.checkPin(r.tool); failure != nil {
		return failure
	}
	plan.FitTo(tool, info)
	plan.Pinned = policy.Tools.Pin
	trustedToRead := tool.ReadOnly && !policy.Untrusted
	plan.Safe = trustedToRead || glob.Any(policy.Tools.RetrySafe, r.tool)
	if failure := r.approve(ctx, policy.AlwaysAsk || policy.Untrusted && !tool.ReadOnly); failure != nil {
		return failure
	}
	return e.checkPin(r.tool) // the tool may have changed while a person was deciding
}

func (e *entry) checkPin(tool string) *fault.Error {
	if e.config().Tools.Pin && e.sup.catalog.Withholds(e.name, tool) {
		return fault.New(fault.Request, fault.Withheld, "the tool is pinned, and this definition has not been accepted")
	}
	return nil
}

func (r *request) planUtility(ctx context.Context, tools *listing.Listing, plan *driver.Plan) *fault.Error {
	policy := r.entry.config()
	utility := catalog.UtilityFor(policy.Tools, tools, r.tool)
	if utility == nil || r.isRaw {
		return fault.New(fault.Request, fault.UnknownTool, "the server does not offer this tool")
	}
	r.utilityResult = &mcp.CallToolResult{}
	use, err := utility.Bind(rawjson.Get(r.params, "arguments"), r.utilityResult)
	if err != nil {
		return fault.From(err, fault.Request, fault.BadArguments)
	}
	lend := r.entry.lend(use)
	plan.Method, plan.Safe = "", !policy.Untrusted
	plan.Run = func(leg driver.Leg) client.Reply {
		reply := lend(leg)
		// The borrower is our own, so the SDK has failed.
		if f := reply.Failure; f != nil && f.Cause == fault.HostError {
			reply.Failure = fault.New(fault.Request, fault.BadReply, "the reply could not be used: %w", f.Err)
		}
		return reply
	}
	return r.approve(ctx, policy.Untrusted)
}

var (
	// readingMethods change nothing on a server that is trusted, and so may be sent twice.
	readingMethods = []string{"resources/read", "prompts/get", "completion/complete"}
	// listingMethods only show what a server has, and need no approval.
	listingMethods = []string{"tools/list", "resources/list", "resources/templates/list", "prompts/list"}
	// bookkeeping needs no approval either, and must not wait behind a call.
	bookkeeping = []string{
		methodDescribe, "ping", methodSetLogLevel, methodUnsubscribe,
		"tasks/get", "tasks/result", "tasks/update", "tasks/cancel", "tasks/list",
	}
)

func (r *request) planOther(ctx context.Context, plan *driver.Plan) *fault.Error {
	untrusted := r.entry.config().Untrusted
	isListing := slices.Contains(listingMethods, r.method)
	isBookkeeping := isNotification(r.method) || slices.Contains(bookkeeping, r.method)
	plan.Safe = isListing || r.method == methodSubscribe || !untrusted && slices.Contains(readingMethods, r.method)
	plan.Unqueued = isBookkeeping || r.method == methodSubscribe
	if r.subscriber != nil {
		uri := rawjson.TextAt(r.params, "uri")
		plan.Run = func(leg driver.Leg) client.Reply { return r.entry.subscribe(leg, uri, r.subscriber) }
	} else if isHandledApart(r.method) {
		request := plan.Request
		plan.Run = func(leg driver.Leg) client.Reply { return r.entry.Perform(leg, request) }
	}
	return r.approve(ctx, untrusted && !isListing && !isBookkeeping)
}

func isNotification(method string) bool { return strings.HasPrefix(method, "notifications/") }

// lend returns the plan of a request that borrows the SDK's session.
func (e *entry) lend(use func(context.Context, *mcp.ClientSession) error) func(driver.Leg) client.Reply {
	return func(leg driver.Leg) client.Reply { return sdkbridge.Lend(leg, e, use) }
}

// timeoutOf returns a tool's timeout: by its exact name, or else its longest pattern, or else the entry's.
func timeoutOf(policy *config.Server, tool string) time.Duration {
	timeouts := policy.Tools.Timeouts
	if len(timeouts) == 0 || tool == "" {
		return policy.Timeout
	}
	if timeout, exact := timeouts[tool]; exact {
		return timeout
	}
	best := ""
	for pattern := range timeouts {
		comesFirst := len(pattern) > len(best) || len(pattern) == len(best) && pattern < best
		if comesFirst && glob.Any([]string{pattern}, tool) {
			best = pattern
		}
	}
	return cmp.Or(timeouts[best], policy.Timeout)
}

// approve asks the host, once, if the request needs it.
func (r *request) approve(ctx context.Context, needed bool) *fault.Error {
	if !needed || r.approved {
		return nil
	}
	e := r.entry
	approval := Approval{Server: e.name, Tool: r.tool}
	switch {
	case r.borrower != nil:
		approval.Arguments = []byte("{}")
	case r.method == methodCallTool:
		approval.Arguments = bytes.Clone(rawjson.Get(r.params, "arguments"))
	default:
		approval.Method, approval.Arguments = r.method, bytes.Clone(r.params)
	}
	if err := e.approveCall(ctx, approval); err != nil {
		return err
	}
	r.approved = true
	return nil
}
