package sdkbridge

import (
	"context"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// listens turns a modern session's Subscribe and Unsubscribe into lasting ones.
//
// The SDK sends neither. Its Subscribe returns at once, and leaves a goroutine in a subscriptions/listen,
// which may begin after the loan has ended. Its Unsubscribe ends that request's context, and does nothing
// for a URI that the session has no such request for. So those goroutines are held in a middleware, and
// each session begins with one for every subscription of earlier loans.
type listens struct {
	loan      context.Context
	lender    Lender
	loanEnded <-chan struct{}
	// inheriting counts the goroutines of earlier loans' subscriptions that have yet to begin.
	inheriting sync.WaitGroup

	// turn is a lock, for the rest. It is held while the server is asked, so that changes keep their order.
	turn      chan struct{}
	inherited map[string]bool
	// open holds, by URI, the requests that stand for its subscription.
	open map[string]map[context.Context]struct{}
}

func newListens(loan context.Context, lender Lender, loanEnded <-chan struct{}) *listens {
	return &listens{
		loan: loan, lender: lender, loanEnded: loanEnded, turn: make(chan struct{}, 1),
		inherited: map[string]bool{}, open: map[string]map[context.Context]struct{}{},
	}
}

// inherit subscribes a new session to what earlier ones have, without a word to the server.
func (l *listens) inherit(lent *mcp.ClientSession) {
	uris := l.lender.Kept()
	for _, uri := range uris {
		l.inherited[uri] = true
	}
	l.inheriting.Add(len(uris))
	for _, uri := range uris {
		if lent.Subscribe(l.loan, &mcp.SubscribeParams{URI: uri}) != nil {
			l.inheriting.Done()
		}
	}
	l.inheriting.Wait()
}

func (l *listens) middleware(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		params, isListen := request.GetParams().(*mcp.SubscriptionsListenParams)
		if !isListen {
			return next(ctx, method, request)
		}
		if wanted := params.Notifications; wanted != nil && len(wanted.ResourceSubscriptions) == 1 {
			l.hold(ctx, wanted.ResourceSubscriptions[0])
		}
		return &mcp.SubscriptionsListenResult{}, nil
	}
}

// hold returns when the host unsubscribes, or the loan ends.
func (l *listens) hold(request context.Context, uri string) {
	l.inTurn(func() { l.begin(request, uri) })
	select {
	case <-request.Done():
	case <-l.loanEnded:
	}
	l.inTurn(func() { l.sweep(uri) })
}

func (l *listens) begin(request context.Context, uri string) {
	isFirst := l.open[uri] == nil
	if isFirst {
		l.open[uri] = map[context.Context]struct{}{}
	}
	l.open[uri][request] = struct{}{}
	switch {
	case l.inherited[uri]:
		delete(l.inherited, uri)
		l.inheriting.Done()
	case isFirst:
		l.lender.Keep(uri)
	}
}

// sweep drops a subscription whose requests the host has all ended.
func (l *listens) sweep(uri string) {
	requests := l.open[uri]
	for request := range requests {
		if request.Err() != nil {
			delete(requests, request)
		}
	}
	if requests != nil && len(requests) == 0 {
		delete(l.open, uri)
		l.lender.Drop(uri)
	}
}

// finish carries out the loan's changes before it ends, as far as they have begun and its time allows.
func (l *listens) finish() {
	select {
	case l.turn <- struct{}{}:
	case <-l.loan.Done():
		return
	}
	for uri := range l.open {
		l.sweep(uri)
	}
	<-l.turn
}

func (l *listens) inTurn(work func()) {
	l.turn <- struct{}{}
	work()
	<-l.turn
}
