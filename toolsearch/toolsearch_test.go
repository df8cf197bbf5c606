package toolsearch

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
)

func tool(server, name, description, schema string) mcpkeep.Tool {
	return mcpkeep.Tool{
		Name: "mcp__" + server + "__" + name, Server: server, RemoteName: name, Description: description,
		InputSchema: json.RawMessage(schema),
	}
}

var sample = New([]mcpkeep.Tool{
	tool("github", "list_issues", "Lists issues. It cannot create one.", `{}`),
	tool("github", "create_issue", "Opens a ticket in a repository.", `{}`),
	tool("web", "getHTTPStatus", "Checks URLs.", `not JSON`),
	tool("maps", "route", "", `{"properties":{"a":true,"mode":{"enum":[1,"bicycle"],"description":"Vehicle."},"zipCode":{}}}`),
	tool("sky", "forecast", "查询城市的天气预报", `{}`),
	{Name: "own_clock"},
})

func names(tools []mcpkeep.Tool) string {
	var all []string
	for _, t := range tools {
		all = append(all, strings.TrimPrefix(t.Name, "mcp__"+t.Server+"__"))
	}
	return strings.Join(all, " ")
}

func TestSearch(t *testing.T) {
	for query, want := range map[string]string{
		"creating an issue":        "create_issue list_issues",
		"list the issues":          "list_issues create_issue",
		"GitHub repo":              "create_issue list_issues",
		"mcp__github__list_issues": "list_issues create_issue",
		"http status":              "getHTTPStatus",
		"url":                      "getHTTPStatus",
		"bicycles":                 "route",
		"vehicle":                  "route",
		"zip code":                 "route",
		"明天天气":                     "forecast",
		"clock":                    "own_clock",
		"make ticket":              "create_issue list_issues",
		"forecasters of 2":         "forecast",
		"repositioning":            "create_issue",
		"what is the":              "",
		"":                         "",
		"\xff\x00":                 "",
	} {
		if got := names(sample.Search(query, 5)); got != want {
			t.Errorf("%q finds %q, want %q", query, got, want)
		}
	}
	if len(sample.Search("issue", 1)) != 1 || sample.Search("issue", -1) != nil || New(nil).Search("issue", 1) != nil {
		t.Error("a limit, or an empty index, is not heeded")
	}
}

func TestTheFormsOfAWordMeet(t *testing.T) {
	for _, forms := range []string{
		"create creates created creating creation", "query queries queried", "run runs running", "add adds added adding",
		"search searches searching", "notify notifications", "visualize visualization", "pdf pdfs", "address addresses",
		"delete deletion", "calculate calculator", "status statuses", "id ids", "write writing", "use using used",
	} {
		if terms := slices.Compact(termsOf(forms)); len(terms) != 1 {
			t.Errorf("%s: %q", forms, terms)
		}
	}
}

func TestOtherWordsStayApart(t *testing.T) {
	for _, pair := range []string{"news new", "file fill", "plan plane", "state stat", "user use", "string str"} {
		if terms := slices.Compact(termsOf(pair)); len(terms) != 2 {
			t.Errorf("%s: %q", pair, terms)
		}
	}
}

func TestBestIsAStableSortCutShort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var want []int
		scores := make([]float32, random.IntN(30))
		for i := range scores {
			if scores[i] = float32(random.IntN(5)); scores[i] > 0 {
				want = append(want, i)
			}
		}
		slices.SortStableFunc(want, func(a, b int) int { return int(scores[b] - scores[a]) })
		limit := 1 + random.IntN(10)
		if got := best(scores, limit); !slices.Equal(got, want[:min(limit, len(want))]) {
			t.Fatalf("the best %d of %v: %v", limit, scores, got)
		}
	}
}

func TestAnswer(t *testing.T) {
	for _, c := range []struct{ arguments, found, text string }{
		{`{"query":"create issue"}`, "create_issue list_issues", "mcp__github__create_issue: Opens a ticket"},
		{`{"query":"create issue","limit":1.0}`, "create_issue", "called by name"},
		{`{"query":"clock","limit":1e99}`, "own_clock", "own_clock"},
		{`{"query":"zebra","limit":null}`, "", "No tool"},
		{`{"query":"clock","limit":0}`, "", "must be"},
		{`{"query":7}`, "", "must be"},
		{``, "", "must be"},
	} {
		result, found := sample.Answer(json.RawMessage(c.arguments))
		text := result.Content[0].(*mcp.TextContent).Text
		if names(found) != c.found || !strings.Contains(text, c.text) || result.IsError != (c.text == "must be") {
			t.Errorf("%s: %q, %q", c.arguments, names(found), text)
		}
	}
	if schema, caveats := Tool().PortableSchema(); !strings.Contains(string(schema), `"query"`) || len(caveats) > 0 {
		t.Errorf("%s %q", schema, caveats)
	}
}

// madeUp returns tools, and a source of more text, whose words are as unevenly common as a language's.
func madeUp(count int) (tools []mcpkeep.Tool, text func(words int) string) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 20_000)
	text = func(words int) string {
		var all []string
		for range words {
			all = append(all, strings.Map(func(digit rune) rune { return digit - '0' + 'k' }, fmt.Sprint(zipf.Uint64()+100)))
		}
		return strings.Join(all, " ")
	}
	for range count {
		schema := fmt.Sprintf(`{"properties":{%q:{"description":%q},%q:{"description":%q}}}`, text(1), text(10), text(2), text(10))
		tools = append(tools, tool(text(1), text(3), text(40), schema))
	}
	return tools, text
}

func BenchmarkSearch10000Tools(b *testing.B) {
	tools, text := madeUp(10_000)
	index := New(tools)
	for b.Loop() {
		if len(index.Search(text(20), 5)) == 0 {
			b.Fatal("nothing was found")
		}
	}
}

func BenchmarkIndex10000Tools(b *testing.B) {
	tools, _ := madeUp(10_000)
	for b.Loop() {
		New(tools)
	}
}
