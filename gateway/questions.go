package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// This file puts the servers' questions, and the trust policy's, to the client whose call caused them.

const (
	methodElicit = "elicitation/create"
	methodRoots  = "roots/list"
	// maxApprovalBytes bounds what a person is asked to read and approve.
	maxApprovalBytes = 64 << 10
)

// neededCapability says what a client must have declared to be asked each question.
var neededCapability = map[string]string{
	methodElicit: "elicitation", "sampling/createMessage": "sampling", methodRoots: "roots",
}

func takesQuestions(capabilities json.RawMessage) bool {
	declared := objectOf(capabilities)
	for _, capability := range neededCapability {
		if declared.has(capability) {
			return true
		}
	}
	return false
}

func checkCapability(capabilities json.RawMessage, method string) error {
	if needed := neededCapability[method]; needed != "" && !objectOf(capabilities).has(needed) {
		return refuse(jsonrpc.CodeMethodNotFound, "the client does not support %s", needed)
	}
	return nil
}

// relay is the supervisor's Relay.Answer.
func (u *upstream) relay(ctx context.Context, server, method string, params json.RawMessage) (json.RawMessage, error) {
	if method == methodRoots && u.sole == nil {
		if h, _ := u.describe(ctx, server); !h.isModern { // it would keep one client's roots for all
			return nil, refuse(jsonrpc.CodeMethodNotFound, "the client does not support roots")
		}
	}
	params = u.withClientsTaskID(server, params)
	if who, ok := ctx.Value(callerKey{}).(caller); ok {
		return who.ask(ctx, method, params)
	}
	if u.sole == nil || u.era == config.Modern {
		return nil, errors.New("this request belongs to no client's call, and so there is nobody to ask")
	}
	select { // a server may ask for roots before the client's own handshake is over
	case <-u.sole.initialized:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return u.sole.ask(ctx, u.sole.send, method, params)
}

func (x *exchange) ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	if err := checkCapability(x.capabilities, method); err != nil {
		return nil, err
	}
	if x.modern {
		return nil, fmt.Errorf("on protocol %s, a client cannot be asked anything during %s", modernVersion, x.Method)
	}
	return x.client.ask(ctx, x.send, method, params)
}

// ask sends a legacy client a request, under an id of the gateway's own, and waits for its response.
func (c *client) ask(
	ctx context.Context, send func([]byte), method string, params json.RawMessage,
) (json.RawMessage, error) {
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
	send(encodeRequest(id, method, params))
	select {
	case answer := <-answered:
		if answer.Result != nil && string(answer.Result) != "null" {
			return answer.Result, nil
		}
		refusal := refuse(jsonrpc.CodeInternalError, "the client's response has no result")
		_ = json.Unmarshal(answer.Error, refusal) // which leaves that, if there is no error either
		return nil, refusal
	case <-ctx.Done():
		send(encodeRequest(nil, "notifications/cancelled", object{"requestId": id}.encode()))
		return nil, ctx.Err()
	case <-c.life.Done():
		return nil, errors.New("the client has gone")
	}
}

func isUntrusted(entry config.Server) bool { return entry.Untrusted || entry.AlwaysAsk }

// approve is the supervisor's Approve. It asks with a form that has no fields.
func (u *upstream) approve(ctx context.Context, request mcpkeep.Approval) error {
	question, err := approvalText(request)
	if err != nil {
		return err
	}
	form := object{"message": quote(question), "requestedSchema": json.RawMessage(`{"type":"object","properties":{}}`)}
	answer, err := u.relay(ctx, request.Server, methodElicit, form.encode())
	if err != nil {
		// Only the text, since a JSON-RPC error in the chain would pass for the server's.
		return fmt.Errorf("the server is untrusted, and the user could not be asked: %s", err.Error())
	}
	if objectOf(answer).text("action") != "accept" {
		return errors.New("the user did not accept")
	}
	return nil
}

func approvalText(request mcpkeep.Approval) (string, error) {
	action, details := fmt.Sprintf("be sent %q", request.Method), request.Arguments
	if request.Tool != "" {
		action = fmt.Sprintf("run its tool %q", request.Tool)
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
	return fmt.Sprintf(form, request.Server, action, visible(details)), nil
}

// visible writes as escapes the characters that could hide or reorder what a person approves.
func visible(details []byte) string {
	var text strings.Builder
	for _, r := range string(details) {
		if unicode.IsGraphic(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return text.String()
}
