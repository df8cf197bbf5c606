package gateway_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

const (
	canElicit = `{"elicitation":{}}`
	ada       = `{"action":"accept","content":{"name":"Ada"}}`
)

func TestALegacyServersQuestionReachesTheClient(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		addQuestion(server, func() {})
		p, _ := connect(t, standIn(t, config.Server{Protocol: config.Legacy}, server.Transport), version, canElicit)
		question, response := p.callAnswering(`"name":"ask"`, ada)
		contains(t, question, "Who are you?")
		contains(t, response, "hello Ada")
		if got := server.Calls("ask"); got != 1 {
			t.Errorf("the call ran %d times", got)
		}
	})
}

func TestAHeldCallIsResumedOnceAndOnlyAsItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := keeptest.New(nil)
		addQuestion(server, func() {})
		p, _ := connect(t, standIn(t, config.Server{Protocol: config.Legacy}, server.Transport), modern, canElicit)
		stateOf := func(response string) string {
			var asked struct{ Result struct{ RequestState string } }
			must(t, json.Unmarshal([]byte(response), &asked))
			return fmt.Sprintf(`,"requestState":%q`, asked.Result.RequestState)
		}
		const answer, refusal = `,"inputResponses":{"question":` + ada + `}`, "unknown, has been used or has expired"
		state := stateOf(p.call("ask"))
		contains(t, p.request("tools/call", `"name":"other"`+state+answer), refusal)
		again := p.request("tools/call", `"name":"ask"`+state)
		contains(t, again, "Who are you?")
		contains(t, p.request("tools/call", `"name":"ask"`+stateOf(again)+answer), "hello Ada")
		contains(t, p.request("tools/call", `"name":"ask"`+stateOf(again)+answer), refusal)

		state = stateOf(p.call("ask"))
		time.Sleep(11 * time.Minute)
		contains(t, p.request("tools/call", `"name":"ask"`+state+answer), refusal)
		if got := server.Calls("ask"); got != 2 {
			t.Errorf("2 calls ran %d times", got)
		}
	})
}

func TestAnUntrustedCallRunsOnlyIfTheUserAccepts(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("wipe", "wiped")
		p, _ := connect(t, standIn(t, config.Server{Untrusted: true}, server.Transport), version, canElicit)
		const params = `"name":"wipe","arguments":{"path":"/a` + "\u202e" + `"}`
		for _, action := range []string{"decline", "cancel", ""} {
			_, response := p.callAnswering(params, `{"action":"`+action+`"}`)
			contains(t, response, `"mcpkeep/cause":"not_approved"`)
		}
		tooLong := `"name":"wipe","arguments":{"a":"` + strings.Repeat("x", 64<<10) + `"}`
		contains(t, p.request("tools/call", tooLong), "not_approved")
		if got := server.Calls("wipe"); got != 0 {
			t.Errorf("it ran %d times unapproved", got)
		}
		question, response := p.callAnswering(params, `{"action":"accept"}`)
		contains(t, question, `its tool \"wipe\"`, `/a\\u202e`)
		contains(t, response, "wiped")
	})
}

func TestAClientThatCannotBeAskedApprovesNothing(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("wipe", "wiped")
		p, _ := connect(t, standIn(t, config.Server{Untrusted: true}, server.Transport), version, `{"roots":{}}`)
		contains(t, p.call("wipe"), "not_approved", "does not support elicitation")
		forged := `"name":"wipe","requestState":"mcpkeep-held-X","inputResponses":{"question":{"action":"accept"}}`
		lacks(t, p.request("tools/call", forged), "wiped")
		if got := server.Calls("wipe"); got != 0 {
			t.Errorf("it ran %d times", got)
		}
	})
}
