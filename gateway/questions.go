package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file puts the servers' questions, and the trust policy's, to the client whose call caused them.

// maxApprovalBytes bounds what a person is asked to read and approve.
const maxApprovalBytes = 64 << 10

var errNobodyToAsk = errors.New("this request belongs to no client's call, and so there is nobody to ask")

// answer takes a request from an instance of that conversation's, or from a shared one if that is nil.
func (u *upstream) answer(
	ctx context.Context, talk *conversation, server, method string, params json.RawMessage,
) (json.RawMessage, error) {
	isPrivate := talk != nil && !talk.isAnonymous
	if method == jsonrpc.ListRoots && !isPrivate {
		// A legacy server would keep one client's roots for all.
		if said := u.sup.Descriptions(cmp.Or(talk, &conversation{}).core)[server]; !isModern(said) {
			_, refusal := fit.Client{}.Question(method, params)
			return nil, refusal
		}
	}
	if who, ok := ctx.Value(callerKey{}).(caller); ok {
		who.within().noteVisit(server, params)
		return who.ask(ctx, method, who.within().withClientsTaskID(server, params))
	}
	if !isPrivate {
		return nil, errNobodyToAsk
	}
	return talk.askOutsideACall(ctx, server, method, talk.withClientsTaskID(server, params))
}

// noteVisit remembers that the conversation was sent to a URL, if it was, so that it alone hears how that ends.
func (talk *conversation) noteVisit(server string, params json.RawMessage) {
	if id := rawjson.TextAt(params, "elicitationId"); id != "" {
		talk.visits.put(id, server)
	}
}

// takeVisits readies a modern client's request for a legacy server, which had demanded visits in an error and expects
// the same request as before.
func (x *exchange) takeVisits() (err error) {
	if !x.modern || x.params.Text("requestState") != fit.VisitState {
		return nil
	}
	rawjson.Members(x.params["inputResponses"], func(_, answer []byte) {
		if rawjson.TextAt(answer, "action") != "accept" {
			err = errors.New("the server needs the user to open a URL, and the user did not accept")
		}
	})
	delete(x.params, "requestState")
	delete(x.params, "inputResponses")
	return err
}

// askOutsideACall takes a question such as for the roots, which a server asks as it starts. A client that has
// no stream open for that is asked through the call that waits for the server.
func (talk *conversation) askOutsideACall(
	ctx context.Context, server, method string, params json.RawMessage,
) (json.RawMessage, error) {
	c := talk.owner
	if waiting := talk.callerWaitingFor(server); waiting != nil && (c == nil || !c.isListening()) {
		return waiting.ask(ctx, method, params)
	}
	if c == nil {
		return nil, errNobodyToAsk
	}
	select { // a server may ask before the client's own handshake is over
	case <-c.opened:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return c.ask(ctx, c.send, method, params)
}

func (talk *conversation) noteCaller(who caller, server string) (forget func()) {
	talk.up.countCall(server, 1)
	talk.mu.Lock()
	defer talk.mu.Unlock()
	talk.callers[who] = server
	return func() {
		talk.up.countCall(server, -1)
		talk.mu.Lock()
		defer talk.mu.Unlock()
		delete(talk.callers, who)
	}
}

func (talk *conversation) callerWaitingFor(server string) caller {
	talk.mu.Lock()
	defer talk.mu.Unlock()
	for who, called := range talk.callers {
		if called == server {
			return who
		}
	}
	return nil
}

func (x *exchange) ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	if x.modern {
		if _, refusal := x.terms.Question(method, params); refusal != nil {
			return nil, refusal
		}
		return nil, fmt.Errorf("on protocol %s, a client cannot be asked anything during %s", jsonrpc.ModernVersion, x.Method)
	}
	return x.client.ask(ctx, x.send, method, params)
}

// ask sends a legacy client a request, under an id of the gateway's own, and waits for its response.
func (c *client) ask(
	ctx context.Context, send func([]byte), method string, params json.RawMessage,
) (json.RawMessage, error) {
	params, refusal := c.currentTerms().Question(method, params)
	if refusal != nil {
		return nil, refusal
	}
	answered := make(chan *message, 1)
	c.mu.Lock()
	c.lastQuestion++
	id := strconv.AppendInt(nil, c.lastQuestion, 10)
	c.questions[string(id)] = answered
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.questions, string(id))
	}()
	send(jsonrpc.EncodeRequest(id, method, params, nil))
	select {
	case answer := <-answered:
		switch {
		case answer.Error != nil:
			return nil, answer.Error
		case answer.Failure != nil:
			return nil, jsonrpc.Errorf(jsonrpc.CodeInternalError, "the client's response is malformed, or is nested too deeply")
		case rawjson.Absent(answer.Result):
			return nil, jsonrpc.Errorf(jsonrpc.CodeInternalError, "the client's response has no result")
		}
		return answer.Result, nil
	case <-ctx.Done():
		send(notification(jsonrpc.Cancelled, object{"requestId": id}.Encode()))
		return nil, ctx.Err()
	case <-c.life.Done():
		return nil, errors.New("the client has gone")
	}
}

// approve is the supervisor's Approve. It asks with a form that has no fields.
func (u *upstream) approve(ctx context.Context, request mcpkeep.Approval) error {
	question, err := approvalText(request)
	if err != nil {
		return err
	}
	form := object{"message": rawjson.Quote(question), "requestedSchema": json.RawMessage(`{"type":"object","properties":{}}`)}
	u.mu.Lock()
	talk := cmp.Or(u.sole, u.conversations[request.Instance])
	u.mu.Unlock()
	answer, err := u.answer(ctx, talk, request.Server, jsonrpc.Elicit, form.Encode())
	if err != nil {
		// Only the text, since a JSON-RPC error in the chain would pass for the server's.
		return fmt.Errorf("the server is untrusted, and the user could not be asked: %s", err.Error())
	}
	if rawjson.TextAt(answer, "action") != "accept" {
		return errors.New("the user did not accept")
	}
	return nil
}

func approvalText(request mcpkeep.Approval) (string, error) {
	action, details := fmt.Sprintf("be sent %q", request.Method), request.Arguments
	if request.Tool != "" {
		action = fmt.Sprintf("run its tool %q", request.Tool)
	}
	if request.ReadOnly {
		action += ", which it marks as read-only, now and whenever it is called again"
	}
	if request.Sampling != nil {
		var err error
		action = "use your model"
		if details, err = json.Marshal(request.Sampling); err != nil {
			return "", err
		}
	}
	if len(details) > maxApprovalBytes {
		return "", fmt.Errorf("the request is larger than the %d bytes that can be shown for approval", maxApprovalBytes)
	}
	const form = "mcpkeep: may the untrusted server %q %s?\n\n%s"
	return fmt.Sprintf(form, request.Server, action, pins.Visible(string(details))), nil
}
