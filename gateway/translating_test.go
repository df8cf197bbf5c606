package gateway_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep/config"
)

const aVisit = `"mode":"url","url":"https://example.test/in","message":"Log in"`

func TestAnOlderClientGetsBlocksThatItKnows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := always(`{"content":[{"type":"resource_link","name":"notes","uri":"file:///a"},{"type":"audio","data":"AA==","mimeType":"audio/wav"}]}`)
		for version, want := range map[string][]string{
			"2024-11-05": {"[resource link notes: file:///a]", "[audio of type"},
			"2025-03-26": {"[resource link notes: file:///a]", `"type":"audio"`},
			"2025-06-18": {`"type":"resource_link"`, `"type":"audio"`},
		} {
			p, _ := connect(t, standIn(t, config.Server{}, s.dial), version, "{}")
			contains(t, p.call("t"), want...)
		}
	})
}

func TestAModernServersURLReachesOnlyALegacyClientThatOpensThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &rawServer{isModern: true, reply: func(r *rawRequest) string {
			if r.text("inputResponses", "q", "action") == "accept" {
				return done
			}
			return `{"resultType":"input_required","inputRequests":{"q":{"method":"elicitation/create","params":{` + aVisit + `}}}}`
		}}
		p, _ := connect(t, standIn(t, config.Server{}, s.dial), legacy, elicits)
		question, response := p.callAnswering(`"name":"t"`, `{"action":"accept"}`)
		contains(t, question, `"elicitationId":"`)
		contains(t, response, "done")

		for version, refusal := range map[string]string{legacy: `"isError":true`, modern: `"requiredCapabilities":{"elicitation":{"url":{}}}`} {
			p, _ = connect(t, standIn(t, config.Server{}, s.dial), version, `{"elicitation":{}}`)
			contains(t, p.call("t"), "does not support elicitation.url", refusal)
			lacks(t, p.rest(), "example.test")
		}
	})
}

func TestALegacyServersDemandForAVisit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := always(`error:{"code":-32042,"message":"not yet","data":{"elicitations":[{"elicitationId":"e",` + aVisit + `}]}}`)
		p, _ := connect(t, standIn(t, config.Server{}, s.dial), modern, elicits)
		response := p.call("t")
		contains(t, response, `"resultType":"input_required"`, "https://example.test/in", `"requestState":"mcpkeep-visit"`)
		lacks(t, response, "32042", "elicitationId")
		again := `"name":"t","requestState":"mcpkeep-visit","inputResponses":{"visit1":{"action":"accept"}}`
		contains(t, p.request("tools/call", strings.Replace(again, "accept", "decline", 1)), "did not accept")
		p.request("tools/call", again)
		if calls := s.got("tools/call"); len(calls) != 2 || strings.Contains(calls[1], "visit") {
			t.Errorf("the server got %s", calls)
		}
		for _, version := range []string{legacy, modern} {
			p, _ = connect(t, standIn(t, config.Server{}, s.dial), version, "{}")
			contains(t, p.call("t"), `"isError":true`, "https://example.test/in Log in")
		}
	})
}

func TestAModernServersTaskIsFollowedForALegacyClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &rawServer{isModern: true, reply: func(r *rawRequest) string {
			switch {
			case !strings.Contains(string(r.Params), "io.modelcontextprotocol/tasks"):
				return `error:{"code":-32021,"message":"it needs tasks"}`
			case r.Method == "tools/call":
				return `{"resultType":"task","taskId":"1","status":"working"}`
			}
			return `{"resultType":"complete","taskId":"1","status":"completed","result":` + done + `}`
		}}
		p, _ := connect(t, standIn(t, config.Server{}, s.dial), legacy, "{}")
		contains(t, p.call("t"), "done")
		for _, entry := range []config.Server{{}, shared} {
			contains(t, visit(t, handlerOf(standIn(t, entry, s.dial)), legacy, "{}", "a").request("tools/call", `"name":"t"`), "done")
		}
	})
}

func TestAnEmptyCursorLeadsToTheNextPage(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		s := &rawServer{reply: func(r *rawRequest) string {
			if strings.Contains(string(r.Params), `"cursor":""`) {
				return `{"prompts":[{"name":"second"}]}`
			}
			return `{"prompts":[{"name":"first"}],"nextCursor":""}`
		}}
		p, _ := connect(t, backends{"s": {dial: s.dial}}.start(t, ""), version, "{}")
		contains(t, p.request("prompts/list", ""), "s__first", "s__second")
		p, _ = connect(t, standIn(t, config.Server{}, s.dial), version, "{}")
		contains(t, p.request("prompts/list", ""), `"nextCursor":""`)
		contains(t, p.request("prompts/list", `"cursor":""`), "second")
	})
}

func TestAResultThatCannotBeMendedIsNoSuccess(t *testing.T) {
	for _, written := range []string{`{"resultType":"deferred"}`, `{"task":{"taskId":"1"}}`, `[]`, `{"isError":"true"}`} {
		inBothEras(t, func(t *testing.T, version string) {
			s := always(written)
			s.isModern = version == modern
			p, _ := connect(t, standIn(t, config.Server{}, s.dial), version, "{}")
			contains(t, p.call("t"), `"isError":true`)
		})
	}
}

func TestAnOutputSchemaThatAStrictClientWouldRejectIsLeftOut(t *testing.T) {
	for schema, isKept := range map[string]bool{
		`{"type":"object","properties":{"a":{"pattern":"^(?!\\.)[a-z\\-]+$"},"b":{"$ref":"#/properties/a"}}}`: true,

		`{"type":"array"}`:              false,
		`{"anyOf":[{"type":"object"}]}`: false,
		`{"type":"object","properties":{"a":{"$ref":"#/$defs/missing"}}}`: false,
		`{"type":"object","properties":{"a":{"type":"str"}}}`:             false,
		`{"type":"object","properties":{"a":{"pattern":"(?i)a\\_"}}}`:     false,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &rawServer{tools: `{"name":"t","outputSchema":` + schema + `}`}
			p, _ := connect(t, standIn(t, config.Server{}, s.dial), legacy, "{}")
			tools := p.request("tools/list", "")
			if contains(t, tools, `"name":"t"`); strings.Contains(tools, "outputSchema") != isKept {
				t.Errorf("%s became %s", schema, tools)
			}
		})
	}
}
