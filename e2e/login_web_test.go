package e2e

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
)

const hostsCallback = "https://service.example/callback"

// visitIssuer returns what a browser would bring to the host's redirect URL, and does not go there.
func visitIssuer(t *testing.T, authURL string) url.Values {
	resp, err := get(t.Context(), authURL, false)
	must(t, err)
	defer resp.Body.Close()
	back, err := resp.Location()
	must(t, err)
	equal(t, "redirect", "https://"+back.Host+back.Path, hostsCallback)
	return back.Query()
}

func TestWebLoginIsFinishedByAnotherSupervisor(t *testing.T) {
	everyFlow(t, func(t *testing.T, p *protected) {
		first := p.start()
		authURL, err := first.BeginLogin(t.Context(), "s", "", hostsCallback)
		if flow := p.entry.OAuth.Flow; flow != config.Browser && flow != config.Enterprise {
			refused(t, err, "sends no browser")
			return
		}
		must(t, err)
		first.close()

		second := p.start()
		second.parksFor("login_needed", "")
		server, err := second.FinishLogin(t.Context(), "", visitIssuer(t, authURL))
		must(t, err)
		equal(t, "server", server, "s")
		second.awaitTool("echo")
		p.lasts()
	})
}

func TestWebLoginsOfManyUsersShareOneRegistration(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	_, err := p.start().BeginLogin(t.Context(), "s", "ada", hostsCallback)
	refused(t, err, "instance: user")

	p.entry.Instance = config.PerUser
	replicas := []*fixture{p.start(), p.start()}
	concurrently(20, func(i int) {
		user := fmt.Sprint("user", i)
		authURL, err := replicas[i%2].BeginLogin(t.Context(), "s", user, hostsCallback)
		must(t, err)
		callback, other := visitIssuer(t, authURL), replicas[1-i%2]
		_, err = other.FinishLogin(t.Context(), "somebody else", callback)
		refused(t, err, "no such login")
		_, err = other.FinishLogin(t.Context(), user, callback)
		must(t, err)
		_, err = other.FinishLogin(t.Context(), user, callback)
		refused(t, err, "no such login")
	})
	equal(t, "registrations", p.Count("register"), 1)
	equal(t, "tokens", p.Count("token"), 20)
	must(t, replicas[0].LogoutUser(t.Context(), "s", "user7"))
	equal(t, "revocations", p.Count("revoke"), 1)

	_, err = replicas[0].FinishLogin(t.Context(), "ada", url.Values{"code": {"stray"}})
	refused(t, err, "no state")
	_, err = replicas[0].BeginLogin(t.Context(), "s", "ada", "/callback")
	refused(t, err, "whole http or https address")
}

func TestASharedServerTakesCallsAsSoonAsAWebLoginIsFinished(t *testing.T) {
	f := protect(t, script{}, "/mcp").start(func(o *mcpkeep.Options) { o.Tokens = &oauth.MemoryStore{} })
	for range 5 {
		f.parksFor("login_needed", "")
		f.logsIn("")
		f.serves(nil)
		must(t, f.Logout(t.Context(), "s"))
		f.turnsAway(nil)
	}
}
