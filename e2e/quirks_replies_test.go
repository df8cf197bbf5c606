package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// hung is the timeout of a call that must end for some better reason.
const hung = 15 * time.Second

// write has an oddServer send this reply.
func (f *fixture) write(reply string) (*mcp.CallToolResult, error) {
	f.t.Helper()
	f.ready()
	began := time.Now()
	result, err := f.Call(f.t.Context(), "mcp__s__write", args{Text: reply}, mcpkeep.WithTimeout(hung))
	equal(f.t, "waited for its timeout", time.Since(began) >= hung, false)
	return result, err
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	encoded, err := json.Marshal(value)
	must(t, err)
	return string(encoded)
}

const framed = "Content-Length: $LENGTH\r\n\r\n"

func TestOddEnvelopesGiveTheResult(t *testing.T) {
	const result = `{"content":[{"type":"text","text":"hé"}]}`
	const indented = "{\n  \"jsonrpc\": \"2.0\",\n  \"id\": $ID,\n  \"result\": " + result + "\n}"
	const notice = `{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"x"}}`
	const typed = "Content-Length: $LENGTH\r\nContent-Type: application/json\r\n\r\n"
	reply, stdio, web := resultReply(result), []string{viaStdio}, []string{viaJSON, viaEvents, viaSSE}
	with := func(members string) string { return `{` + members + `,"result":` + result + `}` }
	for name, c := range map[string]struct {
		reply     string
		ways      []string
		tolerated jsonrpc.Deviations
	}{
		"id as text":      {with(`"jsonrpc":"2.0","id":"$ID"`), everyWay, jsonrpc.TextID},
		"id as a float":   {with(`"jsonrpc":"2.0","id":$ID.0`), everyWay, 0},
		"no version":      {with(`"id":$ID`), everyWay, jsonrpc.NoVersion},
		"another version": {with(`"jsonrpc":2.0,"id":$ID`), everyWay, jsonrpc.NoVersion},
		"null error":      {with(`"jsonrpc":"2.0","id":$ID,"error":null`), everyWay, jsonrpc.NullError},
		"false error":     {with(`"jsonrpc":"2.0","id":$ID,"error":false`), everyWay, jsonrpc.NullError},
		"empty method":    {with(`"jsonrpc":"2.0","id":$ID,"method":"","params":null`), everyWay, 0},
		"echoed method":   {with(`"jsonrpc":"2.0","id":$ID,"method":"tools/call"`), everyWay, 0},
		"in an array":     {"[" + reply + "]", everyWay, jsonrpc.Batched},
		"in a batch":      {"[" + notice + "," + reply + "]", everyWay, jsonrpc.Batched},
		"byte order mark": {"\uFEFF" + reply, everyWay, 0},
		"terminal codes":  {"\x1b]0;title\x07\x1b[2K" + reply, everyWay, jsonrpc.TextBeside},
		"log before":      {"[info] working... " + reply, web, jsonrpc.TextBeside},
		"log with braces": {`state={"open":1} {unclosed ` + reply, web, jsonrpc.TextBeside},
		"log after":       {reply + "done in 3 ms", everyWay, jsonrpc.TextBeside},
		"no line break":   {notice + reply, everyWay, jsonrpc.TextBeside},
		"twice":           {reply + "\n" + reply, stdio, 0},
		"indented body":   {indented, web, 0},

		"length header":        {framed + reply, stdio, jsonrpc.LengthHeader},
		"length and type":      {typed + reply, stdio, jsonrpc.LengthHeader},
		"length in characters": {"content-length: $CHARACTERS\r\n\r\n" + reply, stdio, jsonrpc.LengthHeader},
		"length with newline":  {framed + reply + "\r\n", stdio, jsonrpc.LengthHeader},
		"length and indented":  {framed + indented, stdio, jsonrpc.LengthHeader | jsonrpc.ManyLines},
	} {
		overEach(t, name, c.ways, func(t *testing.T, way string) {
			server := newOddServer()
			f := start(t, server.entry(t, way))
			got, err := f.write(c.reply)
			must(t, err)
			equal(t, "result", asJSON(t, got), result)
			f.works(c.tolerated)
			equal(t, "runs", len(server.got("write")), 1)
		})
	}
}

func TestAServerThatWritesEveryReplyOddlyConnects(t *testing.T) {
	for name, c := range map[string]struct {
		rewrite   *strings.Replacer
		tolerated jsonrpc.Deviations
	}{
		"ids as text":  {strings.NewReplacer(`$ID`, `"$ID"`), jsonrpc.TextID},
		"no version":   {strings.NewReplacer(`"jsonrpc":"2.0",`, ``), jsonrpc.NoVersion},
		"a prompt":     {strings.NewReplacer(`{"jsonrpc"`, `mcp> {"jsonrpc"`), jsonrpc.TextBeside},
		"a log before": {strings.NewReplacer(`{"jsonrpc"`, `state={"open":1} {unclosed {"jsonrpc"`), jsonrpc.TextBeside},
		"indented": {
			strings.NewReplacer(`{"jsonrpc"`, "{\n  \"jsonrpc\"", `"result":`, "\n  \"result\":"), jsonrpc.ManyLines,
		},
		"length header": {strings.NewReplacer(`{"jsonrpc"`, framed+`{"jsonrpc"`), jsonrpc.LengthHeader},
		"no id on the probe's error": {
			strings.NewReplacer(`"id":$ID,"error"`, `"id":null,"error"`), jsonrpc.ErrorWithoutID,
		},
	} {
		overEach(t, name, []string{viaStdio}, func(t *testing.T, way string) {
			server := newOddServer()
			server.habit = func(m heard) string {
				reply := c.rewrite.Replace(properReply(m))
				if c.tolerated == jsonrpc.ManyLines && reply != "" {
					return strings.TrimSuffix(reply, "}") + "\n}"
				}
				return reply
			}
			start(t, server.entry(t, way)).works(c.tolerated)
		})
	}
}

const cancellation = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":$ID,"reason":"locked"}}`

// failsAfterRunning checks that a call did not wait for its timeout, and is not said to be unsent.
func failsAfterRunning(t *testing.T, err error, message string) {
	t.Helper()
	detail, ok := errors.AsType[*mcpkeep.Error](err)
	if !ok || detail.Cause == "timeout" || errors.Is(err, mcpkeep.ErrNotSent) {
		t.Fatalf("got %v", err)
	}
	contains(t, err.Error(), message)
}

func TestUnusableRepliesFailTheirCallAtOnce(t *testing.T) {
	const locked = `{"code":-32603,"message":"locked"}`
	for name, c := range map[string]struct {
		reply, message string
		tolerated      jsonrpc.Deviations
	}{
		"null id":          {`{"jsonrpc":"2.0","id":null,"error":` + locked + `}`, "locked", jsonrpc.ErrorWithoutID},
		"no id":            {`{"jsonrpc":"2.0","error":` + locked + `}`, "locked", jsonrpc.ErrorWithoutID},
		"no outcome":       {`{"jsonrpc":"2.0","id":$ID}`, "neither a result nor an error", 0},
		"null result":      {resultReply(`null`), "null", 0},
		"both null":        {`{"jsonrpc":"2.0","id":$ID,"result":null,"error":null}`, "null", jsonrpc.NullError},
		"error as text":    {errorReply(`"locked"`), "locked", 0},
		"code as text":     {errorReply(`{"code":"E_LOCKED","message":"locked"}`), "locked", 0},
		"error of its own": {errorReply(`{"detail":"locked"}`), "locked", 0},
		"error and result": {`{"jsonrpc":"2.0","id":$ID,"result":{},"error":` + locked + `}`, "locked", 0},
		"broken result":    {resultReply(`{"content":[{"type":"text","text":hi}]}`), "not valid JSON", 0},
		"cancelled":        {cancellation, "locked", jsonrpc.CancelledByServer},
		"cancelled by text": {
			strings.Replace(cancellation, `$ID`, `"$ID"`, 1), "locked", jsonrpc.CancelledByServer,
		},
		"a task unasked":  {resultReply(`{"task":{"taskId":"1","status":"working","pollInterval":1}}`), "", 0},
		"a modern task":   {resultReply(`{"resultType":"task","taskId":"1","status":"working","pollIntervalMs":1}`), "", 0},
		"a task of no id": {resultReply(`{"resultType":"task"}`), "", 0},
		"an unknown type": {resultReply(`{"resultType":"later"}`), "later", 0},
	} {
		overEach(t, name, everyWay, func(t *testing.T, way string) {
			server := newOddServer()
			f := start(t, server.entry(t, way))
			_, err := f.write(c.reply)
			failsAfterRunning(t, err, c.message)
			f.works(c.tolerated)
			equal(t, "runs", len(server.got("write")), 1)
		})
	}
}

func TestAnErrorWithoutIDFailsNoCallThatItMayNotBeFor(t *testing.T) {
	overEach(t, "two calls", []string{viaStdio, viaSSE}, func(t *testing.T, way string) {
		server := newOddServer()
		server.habit = func(m heard) string {
			calls := server.got("write")
			switch {
			case m.Params.Name != "write":
				return ""
			case len(calls) == 1:
				return " "
			}
			first := strings.Replace(resultReply(saysHi), "$ID", string(calls[0].ID), 1)
			const stray = `{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"?"}}`
			return stray + "\n" + first + "\n" + resultReply(saysHi)
		}
		entry := server.entry(t, way)
		entry.ParallelCalls = true
		f := start(t, entry)
		concurrently(2, func(int) {
			_, err := f.write("")
			equal(t, "error", err, nil)
		})
	})
}

func TestOddResultsKeepAllThatCanBeRead(t *testing.T) {
	text := func(text string) string { return `{"type":"text","text":` + asJSON(t, text) + `}` }
	content := func(blocks ...string) string { return `{"content":[` + strings.Join(blocks, ",") + `]}` }
	and := func(result, members string) string { return strings.TrimSuffix(result, "}") + "," + members + "}" }
	image := func(data string) string { return `{"type":"image","mimeType":"image/png","data":"` + data + `"}` }
	const chart, own = `{"type":"chart","points":[1,2]}`, `{"configs":["a","b"],"success":true}`
	const exact = `"_meta":{"id":9007199254740993}`
	const oddResource = `{"type":"resource","resource":{"uri":"a:b","content":"hi"}}`
	const oddText = `{"type":"text","text":{"a":1}}`
	failed := and(saysHi, `"isError":true`)
	png := content(image("iVBORw0KGgo="))
	cases := map[string]struct {
		sent, want string
		tolerated  jsonrpc.Deviations
	}{
		"unknown block":      {content(chart, text("hi")), content(text(chart), text("hi")), jsonrpc.OddContent},
		"bare text":          {content(`"hi"`), saysHi, jsonrpc.OddContent},
		"untyped block":      {content(`{"text":"hi"}`), saysHi, jsonrpc.OddContent},
		"text as an object":  {content(oddText), content(text(oddText)), jsonrpc.OddContent},
		"text left out":      {content(`{"type":"text"}`), content(text("")), jsonrpc.OddContent},
		"odd annotations":    {content(`{"type":"text","text":"hi","annotations":[]}`), saysHi, jsonrpc.OddContent},
		"odd resource":       {content(oddResource), content(text(oddResource)), jsonrpc.OddContent},
		"data URL":           {content(image("data:image/png;base64,iVBORw0KGgo=")), png, jsonrpc.OddContent},
		"unpadded base64":    {content(image("iVBORw0KGgo")), png, jsonrpc.OddContent},
		"content as text":    {`{"content":"hi"}`, saysHi, jsonrpc.OddResult | jsonrpc.OddContent},
		"content as a block": {`{"content":` + text("hi") + `}`, saysHi, jsonrpc.OddResult},
		"oldest shape":       {`{"toolResult":"hi"}`, saysHi, jsonrpc.OddResult},
		"oldest around new":  {`{"toolResult":` + failed + `}`, failed, jsonrpc.OddResult},
		"own object":         {own, and(content(text(own)), `"structuredContent":`+own), jsonrpc.OddResult},
		"own text":           {`"hi"`, saysHi, jsonrpc.OddResult},
		"own list":           {`[1,2]`, content(text("[1,2]")), jsonrpc.OddResult},
		"isError as text":    {and(saysHi, `"isError":"true"`), failed, 0},
		"Python's names": {
			and(saysHi, `"structured_content":{"a":1},"is_error":true`),
			and(saysHi, `"structuredContent":{"a":1},"isError":true`), jsonrpc.OddResult,
		},
		"Python's whole model": {
			and(saysHi, `"meta":null,"structured_content":null,"is_error":false`), saysHi, jsonrpc.OddResult,
		},
		"Python's NaN": {
			and(saysHi, `"structuredContent":{"a":[NaN,-Infinity,"NaN"]}`),
			and(saysHi, `"structuredContent":{"a":[null,null,"NaN"]}`), jsonrpc.OddResult,
		},
		"an odd block beside structure": {
			and(content(chart), `"structuredContent":{"a":1},"took":3`),
			and(content(text(chart)), `"structuredContent":{"a":1}`), jsonrpc.OddContent,
		},
		"PHP's empty _meta": {and(saysHi, `"_meta":[]`), saysHi, 0},
		"digits in _meta":   {and(saysHi, exact), `{` + exact + `,` + saysHi[1:], 0},
		"digits in a block": {content(and(text("hi"), exact)), content(and(text("hi"), exact)), 0},
	}
	for name, c := range cases {
		overEach(t, name, everyWay, func(t *testing.T, way string) {
			server := newOddServer()
			f := start(t, server.entry(t, way))
			got, err := f.write(resultReply(c.sent))
			must(t, err)
			equal(t, "result", asJSON(t, got), c.want)
			f.works(c.tolerated)
			equal(t, "runs", len(server.got("write")), 1)
		})
	}
}

func TestAChildIsSentOnlyASCII(t *testing.T) {
	const text = "Gerät 😀 \u2028"
	server := newOddServer()
	start(t, server.entry(t, viaStdio)).text("echo", args{Text: text})
	call := server.got("echo")[0]
	equal(t, "text", call.Params.Arguments.Text, text)
	equal(t, "has other bytes", bytes.ContainsFunc(call.raw, func(r rune) bool { return r > '~' }), false)
}

func TestARelaysTextIsEscapedOnlyOnWindows(t *testing.T) {
	server := newOddServer()
	relay := func(o *mcpkeep.Options) {
		answer := func(context.Context, string, string, json.RawMessage) (json.RawMessage, error) { return nil, nil }
		o.Relay = &mcpkeep.Relay{Answer: answer}
	}
	f := start(t, server.entry(t, viaStdio), relay)
	f.text("echo", args{Text: "Gerät"})
	equal(t, "as written", bytes.Contains(server.got("echo")[0].raw, []byte("Gerät")), runtime.GOOS != "windows")
	f.text("echo", json.RawMessage("{\"text\":\"\xff\"}"))
	equal(t, "valid UTF-8", utf8.Valid(server.got("echo")[1].raw), true)
}
