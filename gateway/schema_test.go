//go:build interop

package gateway_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// What a server might write, with every member that any version defines.
const (
	extras   = `"_meta":{"a":1},"annotations":{"audience":["user"],"priority":0.5,"lastModified":"2026-01-01T00:00:00Z"}`
	labels   = `"name":"n","title":"T","description":"d","icons":[{"src":"a:b","mimeType":"m","sizes":["1x1"],"theme":"dark"}]`
	aText    = `{"type":"text","text":"t",` + extras + `}`
	aSound   = `{"type":"audio","data":"AA==","mimeType":"m"}`
	aLink    = `{"type":"resource_link","uri":"a:b","size":1,` + labels + `,` + extras + `}`
	contents = `{"uri":"a:b","mimeType":"m","text":"t","_meta":{}},{"uri":"a:b","blob":"AA=="}`
	aSchema  = `{"$schema":"s","type":"object","properties":{"a":{"type":"string"},"b":true},"required":["a"],"additionalProperties":false}`
	aTool    = labels + `,"_meta":{},"inputSchema":` + aSchema + `,"outputSchema":` + aSchema +
		`,"execution":{"taskSupport":"optional"},"annotations":{"title":"t","readOnlyHint":false,"openWorldHint":true}`
	aTask   = `"taskId":"1","status":"working","statusMessage":"m","pollInterval":5,` + taskTimes
	caching = `"nextCursor":"c","ttlMs":5,"cacheScope":"public","resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":{"version":"1",` + labels + `}}`

	everything = `{"roots":{},"sampling":{"tools":{},"context":{}},"elicitation":{"form":{},"url":{}}}`
)

var exchanges = []struct{ method, params, definition, result string }{
	{"tools/call", `"name":"t"`, "CallToolResult", `{"isError":false,"structuredContent":{"a":"x"},"content":[` + aText + `,` + aSound + `,` + aLink +
		`,{"type":"image","data":"AA==","mimeType":"m"},{"type":"resource","resource":{"uri":"a:b","text":"t"}}],` + caching + `}`},
	{"prompts/get", `"name":"p"`, "GetPromptResult", `{"description":"d","messages":[{"role":"user","content":` + aLink + `},{"role":"assistant","content":` + aSound + `}]}`},
	{"prompts/list", "", "ListPromptsResult", `{"prompts":[{` + labels + `,"arguments":[{"name":"a","title":"t","required":true}]}],` + caching + `}`},
	{"resources/list", "", "ListResourcesResult", `{"resources":[` + aLink + `],` + caching + `}`},
	{"resources/templates/list", "", "ListResourceTemplatesResult", `{"resourceTemplates":[{"uriTemplate":"a:{b}",` + labels + `,` + extras + `}],` + caching + `}`},
	{"resources/read", `"uri":"a:b"`, "ReadResourceResult", `{"contents":[` + contents + `],` + caching + `}`},
	{"completion/complete", `"ref":{"type":"ref/resource","uri":"a:b"}`, "CompleteResult", `{"completion":{"values":["a"` + strings.Repeat(`,"b"`, 120) + `],"total":3,"hasMore":true}}`},
	{"tools/call", `"name":"t","task":{}`, "CreateTaskResult", `{"task":{` + aTask + `}}`},
	{"tasks/get", `"taskId":"1"`, "GetTaskResult", `{` + aTask + `}`},
	{"tasks/list", "", "ListTasksResult", `{"tasks":[{` + aTask + `}]}`},
}

var unasked = []struct{ method, params string }{
	{"roots/list", `{"_meta":{}}`},
	{"elicitation/create", `{"elicitationId":"e",` + aVisit + `}`},
	{"elicitation/create", `{"mode":"form","message":"m","task":{"ttl":1},"requestedSchema":{"type":"object","required":["a"],"properties":{` +
		`"a":{"type":"string","title":"t","format":"email","minLength":1,"default":"x"},"b":{"type":"integer","minimum":1,"default":2},` +
		`"c":{"type":"boolean","default":true},"d":{"type":"string","oneOf":[{"const":"a","title":"A"}]},` +
		`"e":{"type":"array","items":{"type":"string","enum":["a"]}},"f":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null}}}}`},
	{"sampling/createMessage", `{"maxTokens":5,"systemPrompt":"s","includeContext":"thisServer","stopSequences":["x"],"temperature":1,"metadata":{"a":"b"},` +
		`"modelPreferences":{"hints":[{"name":"n"}],"costPriority":1},"messages":[{"role":"user","content":[` + aText + `,` + aSound + `]}]}`},
	{"sampling/createMessage", `{"maxTokens":5,"tools":[{` + aTool + `}],"toolChoice":{"mode":"auto"},"messages":[{"role":"user","content":[` +
		`{"type":"tool_use","id":"1","name":"n","input":{}},{"type":"tool_result","toolUseId":"1","content":[` + aLink + `],"isError":true}]}]}`},
	{"notifications/message", `{"level":"error","logger":"l","data":{},"_meta":{}}`},
	{"notifications/tasks/status", `{` + aTask + `}`},
	{"notifications/elicitation/complete", `{"elicitationId":"e"}`},
	{"notifications/resources/list_changed", `{"_meta":{}}`},
}

// A specification is one version's schema.
type specification struct {
	document json.RawMessage
	resolved map[string]*jsonschema.Resolved
}

// specifications takes them from the conformance suite, which lacks the first version's, or else from the folder
// schema of the specification's own repository, if MCP_SCHEMAS names it.
func specifications(t *testing.T) map[string]*specification {
	documents := map[string]json.RawMessage{}
	if folder := os.Getenv("MCP_SCHEMAS"); folder != "" {
		for _, version := range []string{"2024-11-05", "2025-03-26", "2025-06-18", legacy, modern} {
			document, err := os.ReadFile(folder + "/" + version + "/schema.json")
			must(t, err)
			documents[version] = document
		}
	} else {
		const bundle = "../interop/node_modules/@modelcontextprotocol/conformance/dist/index.js"
		output, err := exec.CommandContext(t.Context(), "node", "testdata/schemas.mjs", bundle).CombinedOutput()
		if err != nil {
			t.Fatalf("the schemas need Node, and make interop/node_modules: %v\n%s", err, output)
		}
		must(t, json.Unmarshal(output, &documents))
	}
	all := map[string]*specification{}
	for version, document := range documents {
		all[version] = &specification{document, map[string]*jsonschema.Resolved{}}
	}
	return all
}

func (s *specification) check(t *testing.T, definition string, value json.RawMessage, written string) {
	t.Helper()
	if s.resolved[definition] == nil {
		folder := "$defs"
		if rawjson.Get(s.document, folder) == nil {
			folder = "definitions"
		}
		var schema jsonschema.Schema
		must(t, json.Unmarshal(rawjson.With(s.document, "$ref", rawjson.Quote("#/"+folder+"/"+definition)), &schema))
		resolved, err := schema.Resolve(nil)
		must(t, err)
		s.resolved[definition] = resolved
	}
	var decoded any
	must(t, json.Unmarshal(value, &decoded))
	if err := s.resolved[definition].Validate(decoded); err != nil {
		t.Fatalf("not a %s: %.600v\nthe client got %s\nthe server wrote %s", definition, err, value, written)
	}
}

func TestWhateverAServerWritesAClientGetsWhatItsVersionsSchemaAllows(t *testing.T) {
	all := specifications(t)
	for _, version := range slices.Sorted(maps.Keys(all)) {
		t.Run(version, func(t *testing.T) {
			checked := map[string]int{}
			for seed := range uint64(48) {
				synctest.Test(t, func(t *testing.T) { checkOneClient(t, all[version], version, seed, checked) })
			}
			for _, definition := range []string{"ListToolsResult", "CallToolResult", "ReadResourceResult", "ListResourcesResult", "sampling/createMessage"} {
				if checked[definition] < 10 {
					t.Errorf("too little was checked: %v", checked)
				}
			}
			t.Log(checked)
		})
	}
}

func checkOneClient(t *testing.T, spec *specification, version string, seed uint64, checked map[string]int) {
	r := rand.New(rand.NewPCG(seed, 7))
	spoil := func(written string) string { return string(mutate(r, json.RawMessage(written), 3+r.IntN(30))) }
	isMerged, capabilities := seed&1 == 0, []string{everything, `{"sampling":{},"elicitation":{}}`}[seed>>1&1]
	if version < "2025-06-18" {
		capabilities = string(rawjson.Without([]byte(capabilities), "elicitation"))
	}
	var mu sync.Mutex
	var written string
	s := &rawServer{isModern: seed>>2&1 == 0, tools: `{"name":"t"}`, reply: func(*rawRequest) string {
		mu.Lock()
		defer mu.Unlock()
		return written
	}}
	willWrite := func(next string) {
		mu.Lock()
		defer mu.Unlock()
		written = next
	}
	for i := range 8 {
		s.tools += "," + spoil(string(rawjson.With([]byte("{"+aTool+"}"), "name", rawjson.Quote(fmt.Sprint("n", i)))))
	}
	server, names := "s", strings.NewReplacer()
	if isMerged {
		server, names = "", strings.NewReplacer(`"name":"`, `"name":"s__`)
	}
	p, hello := connect(t, backends{"s": {dial: s.dial}}.start(t, server), version, capabilities)
	check := func(definition, line, written string) {
		result := rawjson.Get([]byte(line), "result")
		switch {
		case result == nil:
			return
		case version == modern && rawjson.TextAt(result, "resultType") == "input_required":
			definition = "InputRequiredResult"
			rawjson.Members(rawjson.Get(result, "inputRequests"), func(_, question []byte) { checkDeclared(t, capabilities, question, checked) })
		case definition == "CreateTaskResult" && rawjson.Get(result, "content") != nil: // the call was not made a task
			definition = "CallToolResult"
		}
		checked[definition]++
		spec.check(t, definition, result, written)
	}
	check(cmp.Or(map[string]string{modern: "DiscoverResult"}[version], "InitializeResult"), hello, "")
	check("ListToolsResult", p.request("tools/list", ""), s.tools)
	for _, e := range slices.Repeat(exchanges, 3) {
		if version == legacy || !strings.Contains(e.definition, "Task") {
			willWrite(spoil(e.result))
			check(e.definition, p.request(e.method, names.Replace(e.params)), written)
		}
	}
	for i, m := range slices.Repeat(unasked, 2) {
		message := fmt.Sprintf(`"method":%q,"params":%s`, m.method, spoil(m.params))
		isNotification := strings.HasPrefix(m.method, "notifications/")
		switch {
		case isNotification:
			s.say(message)
		case version == modern && s.isModern:
			willWrite(`{"resultType":"input_required","inputRequests":{"q":{` + message + `}}}`)
			check("CallToolResult", p.request("tools/call", names.Replace(`"name":"t"`)), message)
		case !s.isModern:
			s.say(fmt.Sprintf(`"id":"q%d",%s`, i, message))
		}
		for line := range strings.Lines(p.rest()) {
			definition := "ServerNotification"
			if id := rawjson.Get([]byte(line), "id"); id != nil {
				definition = "ServerRequest"
				checkDeclared(t, capabilities, []byte(line), checked)
				p.write(`{"jsonrpc":"2.0","id":` + string(id) + `,"error":{"code":1,"message":"no"}}`)
			}
			checked[definition]++
			spec.check(t, definition, []byte(line), message)
		}
	}
}

func checkDeclared(t *testing.T, capabilities string, question json.RawMessage, checked map[string]int) {
	method := rawjson.TextAt(question, "method")
	checked[method]++
	needsMore := method == "roots/list" || rawjson.TextAt(question, "params", "mode") == "url" ||
		rawjson.Get(question, "params", "tools") != nil || rawjson.Get(question, "params", "task") != nil
	if needsMore && !strings.Contains(capabilities, "roots") {
		t.Errorf("a client that declared %s was asked %s", capabilities, question)
	}
}
