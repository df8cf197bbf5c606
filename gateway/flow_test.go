package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
)

func TestPipelinedCallsReachTheServerInOrder(t *testing.T) {
	for server, tool := range map[string]string{"s": "t", "": "s__t"} {
		for _, entry := range []config.Server{{}, {ParallelCalls: true, MaxConcurrentCalls: 1024}} {
			inBothEras(t, func(t *testing.T, version string) {
				s := always(done)
				p, _ := connect(t, backends{"s": {entry, s.dial}}.start(t, server), version, elicits)
				var lines []string
				for i := range 200 {
					lines = append(lines, encode(version, elicits, i, "tools/call", fmt.Sprintf(`"name":%q,"arguments":{"n":%d}`, tool, i)))
				}
				p.write(strings.Join(lines, "\n"))
				p.rest()
				calls := s.got("tools/call")
				for i := range lines {
					if !strings.Contains(calls[i], fmt.Sprintf(`"n":%d}`, i)) {
						t.Fatalf("call %d is %s", i, calls[i])
					}
				}
			})
		}
	}
}

func TestCallsThatWaitForOneServerHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := connect(t, backends{"stuck": {dial: always("").dial}, "s": {dial: always(done).dial}}.start(t, ""), legacy, "{}")
		for range 3 {
			p.begin("tools/call", `"name":"stuck__t"`)
		}
		takes(t, 0, func() { contains(t, p.call("s__t"), "done") })
	})
}

func TestAClientThatReadsNoRepliesIsNoLongerReadFrom(t *testing.T) {
	for _, request := range []string{`"method":"tools/list"`, `"method":"ping"`, `"method":"tools/call","params":{"name":"t"}`} {
		synctest.Test(t, func(t *testing.T) {
			g := standIn(t, config.Server{}, always(done).dial)
			fromClient, in := io.Pipe()
			unread, out := io.Pipe()
			go func() { _ = g.ServeStdio(t.Context(), fromClient, out) }()
			var taken atomic.Int32
			go func() {
				for _, err := fmt.Fprintln(in, initialize); err == nil && taken.Load() < 6000; {
					_, err = fmt.Fprintf(in, `{"jsonrpc":"2.0","id":"%d",%s}`+"\n", taken.Add(1), request)
				}
			}()
			time.Sleep(time.Minute)
			if got := taken.Load(); got > 2100 {
				t.Errorf("%d requests were read", got)
			}
			must(t, unread.Close())
			must(t, in.Close())
		})
	}
}

func TestAnyRequestPastALimitIsRefusedUnderItsOwnID(t *testing.T) {
	huge := `"` + strings.Repeat("x", 64<<20) + `"`
	var crowd strings.Builder
	for i := range 300 {
		fmt.Fprintf(&crowd, `"k%d":0,`, i)
	}
	call := func(members string) string { return `"method":"tools/call","params":{` + members + `"name":"t"}` }
	requests := []string{
		`{"jsonrpc":"2.0","id":"mine",` + call(`"arguments":{"a":`+huge+`},`) + `}`,
		`{` + call(`"arguments":{"id":3,"a":`+huge+`},`) + `,"jsonrpc":"2.0","id":"mine"}`,
		`{"id":"mine",` + call(`"arguments":`+strings.Repeat(`{"a":`, 5000)+"0"+strings.Repeat("}", 5000)+`,`) + `}`,
		`{"id":"mine",` + call(crowd.String()) + `}`,
		`{"id":"mine",` + call(`"_meta":{`+crowd.String()+`"last":0},`) + `}`,
	}
	synctest.Test(t, func(t *testing.T) {
		s := always(done)
		p, _ := connect(t, standIn(t, config.Server{}, s.dial), legacy, "{}")
		v := visit(t, handlerOf(standIn(t, shared, s.dial)), legacy, "{}", "a")
		for _, request := range requests {
			p.write(request)
			contains(t, p.rest(), `"id":"mine"`, "limit")
			contains(t, v.send(t.Context(), http.MethodPost, request).Body.String(), `"id":"mine"`, "limit")
		}
		if calls := s.got("tools/call"); calls != nil {
			t.Errorf("%d reached the server", len(calls))
		}
	})
}

func TestAnAnswerPastALimitFailsItsQuestion(t *testing.T) {
	for _, result := range []string{`"` + strings.Repeat("x", 64<<20) + `"`, strings.Repeat("[", 300) + strings.Repeat("]", 300)} {
		synctest.Test(t, func(t *testing.T) {
			s := always(done)
			p, _ := connect(t, standIn(t, config.Server{}, s.dial), legacy, elicits)
			s.say(`"id":"q",` + aForm)
			contains(t, p.await("elicitation/create"), `"id":1,`)
			p.write(`{"jsonrpc":"2.0","id":1,"result":` + result + `}`)
			lacks(t, p.rest(), `"id":1,`)
			contains(t, strings.Join(s.got(`"id":"q"`), ""), `"error"`)
		})
	}
}

func TestBatchesAreForTheVersionThatHasThem(t *testing.T) {
	const batch = `[{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"t"}},7,` +
		`{"jsonrpc":"2.0","method":"notifications/x"},{"jsonrpc":"2.0","id":"b","method":"ping"}]`
	synctest.Test(t, func(t *testing.T) {
		p, _ := connect(t, standIn(t, config.Server{}, always(done).dial), "2025-03-26", "{}")
		handler := handlerOf(standIn(t, shared, always(done).dial))
		v := visit(t, handler, "2025-03-26", "{}", "a")
		p.write(batch)
		for _, response := range []string{p.await(`"id":"a"`), v.send(t.Context(), http.MethodPost, batch).Body.String()} {
			contains(t, response, `[{"jsonrpc"`, "done", `"id":"b","result":{}`, `"code":-32600`)
		}
		if got := v.send(t.Context(), http.MethodPost, `[{"method":"notifications/x"}]`).Code; got != http.StatusAccepted {
			t.Errorf("a batch of notifications gets %d", got)
		}
		p.write("[]")
		contains(t, p.rest(), `"code":-32600`)
		contains(t, visit(t, handler, legacy, "{}", "b").send(t.Context(), http.MethodPost, batch).Body.String(), "only a session of")
	})
}

func TestRequestsUnderWayAreAnsweredWhenTheGatewayStops(t *testing.T) {
	const listen = `"notifications":{"toolsListChanged":true}`
	synctest.Test(t, func(t *testing.T) {
		g := standIn(t, config.Server{}, always("").dial)
		p, _ := connect(t, g, modern, "{}")
		listening, calling := p.begin("subscriptions/listen", listen), p.begin("tools/call", `"name":"t"`)
		p.await("acknowledged")
		synctest.Wait()
		must(t, g.Close(context.Background()))
		contains(t, p.await(listening), `"resultType":"complete"`)
		contains(t, p.await(calling), `"mcpkeep/outcome":"unknown"`)
	})
	synctest.Test(t, func(t *testing.T) {
		g := standIn(t, shared, always("").dial)
		v := visit(t, handlerOf(g), modern, "{}", "a")
		time.AfterFunc(time.Second, func() { must(t, g.Close(context.Background())) })
		contains(t, v.request("subscriptions/listen", listen), "acknowledged", `"resultType":"complete"`)
	})
}

func TestAClientsSlipsOnHTTP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := visit(t, handlerOf(standIn(t, shared, always(done).dial)), legacy, "{}", "a")
		v.header.Set("Mcp-Protocol-Version", modern)
		contains(t, v.request("tools/call", `"name":"t"`), "done")
	})
}

func TestAnUnknownLogLevelIsRefused(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		p, _ := connect(t, standIn(t, config.Server{}, always(done).dial), version, "{}")
		if version == modern {
			contains(t, p.request("tools/list", "", `"io.modelcontextprotocol/logLevel":"loud"`), "not a log level")
		} else {
			contains(t, p.request("logging/setLevel", `"level":"loud"`), "not a log level")
		}
	})
}

func TestOnlyANamedOriginIsLetIn(t *testing.T) {
	const page = "http://localhost:6274"
	for _, origin := range []string{"*", "localhost", page + "/", "http://*.test"} {
		if _, err := gateway.New(nil, &gateway.Options{AllowOrigins: []string{origin}}); err == nil {
			t.Errorf("%q is taken for an origin", origin)
		}
	}
	g, err := gateway.New(nil, &gateway.Options{AllowOrigins: []string{page}})
	must(t, err)
	defer func() { must(t, g.Close(context.Background())) }()
	v := &visitor{t: t, handler: handlerOf(g), header: http.Header{"Origin": {page}, "Access-Control-Request-Headers": {"authorization"}}}
	answer := func(verb string) string {
		response := v.send(t.Context(), verb, initialize)
		return fmt.Sprint(response.Code, response.Header())
	}
	contains(t, answer(http.MethodOptions), "204", "Allow-Origin:["+page, "Allow-Headers:[authorization")
	contains(t, answer(http.MethodPost), "401", "Allow-Origin:["+page, "Expose-Headers:[Mcp-Session-Id")
	v.header.Set("Origin", "http://localhost:1")
	contains(t, answer(http.MethodOptions), "403")
	lacks(t, answer(http.MethodOptions), "Allow-Origin")
}

func TestTheEntrysTimeoutHoldsForACallThatWaitsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &rawServer{reply: func(r *rawRequest) string { return r.text("arguments", "reply") }}
		slowly := func(ctx context.Context, name string) (mcp.Transport, error) {
			time.Sleep(20 * time.Second)
			return s.dial(ctx, name)
		}
		p, _ := connect(t, standIn(t, config.Server{Timeout: 2 * time.Second}, slowly), legacy, "{}")
		pipeline := func(reply string) (responses string) {
			var marks []string
			for range 20 {
				marks = append(marks, p.begin("tools/call", fmt.Sprintf(`"name":"t","arguments":{"reply":%q}`, reply)))
			}
			for _, mark := range marks {
				responses += p.await(mark)
			}
			return responses
		}
		lacks(t, pipeline(done), "isError")
		start := time.Now()
		if contains(t, pipeline(""), "isError"); time.Since(start) > 4*time.Second {
			t.Errorf("it took %s", time.Since(start))
		}
	})
}
