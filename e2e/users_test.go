package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/render"
	"github.com/mcpkeep/mcpkeep/states"
)

func chatOf(user string) *mcpkeep.Conversation { return &mcpkeep.Conversation{User: user} }

func (f *fixture) echoAs(c *mcpkeep.Conversation) (*mcp.CallToolResult, error) {
	return f.Call(f.t.Context(), "mcp__s__echo", nil, mcpkeep.WithConversation(c))
}

func (f *fixture) serves(c *mcpkeep.Conversation) {
	f.t.Helper()
	_, err := f.echoAs(c)
	must(f.t, err)
}

func (f *fixture) turnsAway(c *mcpkeep.Conversation) {
	f.t.Helper()
	_, err := f.echoAs(c)
	fails(f.t, err, mcpkeep.ErrNotSent, "login_needed")
	equal(f.t, "is ErrLoginNeeded", errors.Is(err, mcpkeep.ErrLoginNeeded), true)
}

func (f *fixture) logsIn(user string) {
	f.t.Helper()
	authURL, err := f.BeginLogin(f.t.Context(), "s", user, hostsCallback)
	must(f.t, err)
	_, err = f.FinishLogin(f.t.Context(), user, visitIssuer(f.t, authURL))
	must(f.t, err)
}

// everyWayToOwnALogin covers both kinds of instance, in both eras, whether the entry or the server asks for OAuth.
func everyWayToOwnALogin(t *testing.T, test func(t *testing.T, p *protected)) {
	for _, kind := range []config.Instance{config.PerUser, config.PerConversation} {
		for _, oauth := range []*config.OAuth{{}, nil} {
			t.Run(fmt.Sprint(kind, "/entry asks=", oauth != nil), func(t *testing.T) {
				bothEras(t, func(t *testing.T, modern bool) {
					p := protect(t, script{Modern: modern}, "/mcp")
					p.Set(settings{Points: true})
					p.entry.Instance, p.entry.OAuth = kind, oauth
					test(t, p)
				})
			})
		}
	}
}

func TestEachUserHasTheirOwnLoginAndIdentity(t *testing.T) {
	everyWayToOwnALogin(t, func(t *testing.T, p *protected) {
		var mu sync.Mutex
		owners := map[string][]string{} // by token
		p.Intercept(func(_ http.ResponseWriter, r *http.Request, _ string) bool {
			mu.Lock()
			defer mu.Unlock()
			if token, who := r.Header.Get("Authorization"), r.Header.Get("X-User"); !slices.Contains(owners[token], who) {
				owners[token] = append(owners[token], who)
			}
			return false
		})
		p.entry.IdentityHeader = config.IdentityHeader{Name: "X-User", FromProfile: true}
		p.start().logsIn("ada")
		f := p.start()
		f.logsIn("bob")
		f.serves(chatOf("ada")) // by a name that this supervisor has yet to learn
		f.serves(chatOf("bob"))
		f.turnsAway(chatOf("eve"))
		f.turnsAway(nil)
		_, err := f.echoAs(chatOf("ada "))
		fails(t, err, mcpkeep.ErrNotSent, "invalid_config")
		f.close()

		mu.Lock()
		defer mu.Unlock()
		var seen []string
		for _, users := range owners {
			seen = append(seen, fmt.Sprint(users))
		}
		slices.Sort(seen)
		equal(t, "who sent each token", fmt.Sprint(seen), "[[ada] [bob]]")
	})
}

func TestUsersWithNoLoginDisturbNobody(t *testing.T) {
	everyWayToOwnALogin(t, func(t *testing.T, p *protected) {
		p.entry.MaxInstances = 2
		f, other, ada := p.start(), p.start(), chatOf("ada")
		f.logsIn("ada")
		f.serves(ada)
		for i := range 5 {
			f.turnsAway(chatOf(fmt.Sprint("stranger", i)))
		}
		bob := chatOf("bob")
		err := f.WaitReadyFor(t.Context(), bob)
		equal(t, "is ErrLoginNeeded", errors.Is(err, mcpkeep.ErrLoginNeeded), true)
		contains(t, err.Error(), "BeginLogin")
		equal(t, "bob's tools", len(f.ToolsFor(bob)), 0)
		equal(t, "instances", len(f.Status()), 2)

		other.logsIn("bob") // and it holds at once, on the replica that has just turned him away
		must(t, f.WaitReadyFor(t.Context(), bob))
		equal(t, "bob has tools", len(f.ToolsFor(bob)) > 0, true)
		equal(t, "tools of no user", len(f.Tools()), 0)
		f.serves(bob)
		result, err := f.echoAs(ada)
		must(t, err)
		equal(t, "ada's state is lost", mcpkeep.StateLost(result), false)
	})
}

func TestAUserGetsNothingOfTheProgramsOwnLogin(t *testing.T) {
	everyWayToOwnALogin(t, func(t *testing.T, p *protected) {
		f, eve := p.start(attended).ready(), chatOf("eve")
		f.serves(nil)
		equal(t, "eve's tools", len(f.ToolsFor(eve)), 0)
		equal(t, "descriptions", [2]int{len(f.Descriptions(nil)), len(f.Descriptions(eve))}, [2]int{1, 0})
		f.turnsAway(eve)
		_, err := f.Request(t.Context(), "s", "tools/list", nil, mcpkeep.WithConversation(eve))
		fails(t, err, mcpkeep.ErrNotSent, "login_needed")
		equal(t, "prompts", p.Count("authorize"), 1)
	})
}

func TestAUsersLogoutReachesEveryReplicaAndNobodyElse(t *testing.T) {
	everyWayToOwnALogin(t, func(t *testing.T, p *protected) {
		here, there, ada, bob := p.start(), p.start(), chatOf("ada"), chatOf("bob")
		for _, c := range []*mcpkeep.Conversation{ada, bob} {
			here.logsIn(c.User)
			here.serves(c)
			there.serves(c)
		}
		must(t, here.LogoutUser(t.Context(), "s", "ada"))
		here.turnsAway(ada)
		eventually(t, "the logout", func() bool {
			_, err := there.echoAs(ada)
			return errors.Is(err, mcpkeep.ErrLoginNeeded)
		})
		eventually(t, "the end of her instance", func() bool { return len(there.Status()) == 2 })
		there.serves(bob)
	})
}

func TestAnEditKeepsAUsersTools(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.entry.Instance = config.PerUser
	f, ada := p.start(), chatOf("ada")
	f.logsIn("ada")
	must(t, f.WaitReadyFor(t.Context(), ada))
	before := len(f.ToolsFor(ada))
	p.entry.Headers = map[string]string{"X-Edited": "yes"}
	must(t, f.Add(t.Context(), "s", p.entry))
	equal(t, "tools", len(f.ToolsFor(ada)), before)
	f.serves(ada)
}

func TestTheHostSuppliesEachUsersEnvironment(t *testing.T) {
	entry, _ := child(t, script{})
	entry.Instance = config.PerUser
	var setUpFor sync.Map
	f := start(t, entry, func(o *mcpkeep.Options) {
		o.Resolve = func(ctx context.Context, _ string, server config.Server) (config.Server, error) {
			user := mcpkeep.UserOf(ctx)
			if user != "ada" && user != "bob" {
				return server, fmt.Errorf("no key has been saved: %w", mcpkeep.ErrLoginNeeded)
			}
			if server.Env == nil {
				server.Env = map[string]string{}
			}
			server.Env["WORKSPACE"] = "of-" + user
			return server, nil
		}
		o.SetUp = func(ctx context.Context, _ string, _ *mcp.ClientSession) error {
			setUpFor.Store(mcpkeep.UserOf(ctx), true)
			return nil
		}
	})
	f.reaches(states.Parked)
	must(t, f.Ready("s"))
	for i := range 4 {
		f.turnsAway(chatOf(fmt.Sprint("stranger", i)))
	}
	for _, user := range []string{"ada", "bob"} {
		text, _ := render.Renderer{MaxCharacters: 2_000_000}.Text(
			f.Call(t.Context(), "mcp__s__echo", args{Then: "env"}, mcpkeep.WithConversation(chatOf(user))))
		contains(t, text, "WORKSPACE=of-"+user)
		_, wasSetUp := setUpFor.Load(user)
		equal(t, "set up for "+user, wasSetUp, true)
	}
}

func TestUsersWhoseOwnSettingsFailShutNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.New(script{})
		entry := config.Server{Transport: config.Custom, Instance: config.PerUser}
		f := startAll(t, &config.Config{Servers: servers{"s": entry}}, func(o *mcpkeep.Options) {
			o.Transport = func(ctx context.Context, _ string) (mcp.Transport, error) {
				if mcpkeep.UserOf(ctx) != "ada" {
					return nil, errors.New("no such workspace")
				}
				return server.InMemory(), nil
			}
		})
		for i := range 5 {
			_, err := f.echoAs(chatOf(fmt.Sprint("stranger", i)))
			refused(t, err, "no such workspace")
		}
		f.serves(chatOf("ada"))
	})
}

func TestConversationsOfOneUserAndKeyAreOne(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		chat := func(user, key string) *mcpkeep.Conversation { return &mcpkeep.Conversation{User: user, Key: key} }
		equal(t, "first", n.note(chat("ada", "1"), "a"), "a")
		equal(t, "the same", n.note(chat("ada", "1"), "b"), "a b")
		equal(t, "another key", n.note(chat("ada", "2"), "c"), "c")
		equal(t, "another user", n.note(chat("bob", "1"), "d"), "d")
		must(t, n.EndConversation(t.Context(), chat("ada", "1")))
		equal(t, "copies", n.copies(), 3)
	})
}

func TestAConversationThatMovesIsToldOfLostState(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, here *notebook) {
		there := &notebook{}
		entry := config.Server{Transport: config.Custom, Instance: config.PerConversation}
		there.fixture = startAll(t, &config.Config{Servers: servers{"s": entry}}, func(o *mcpkeep.Options) { o.Transport = there.dial })
		bookmark := ""
		turn := func(n *notebook, text string) (notes string) {
			chat := &mcpkeep.Conversation{Key: "chat"}
			must(t, chat.Resume(bookmark))
			if text != "" {
				notes = n.note(chat, text)
			}
			bookmark = chat.Bookmark()
			return notes
		}
		equal(t, "first", turn(here, "a"), "a")
		turn(there, "")
		equal(t, "after a turn elsewhere with no call", turn(here, "b"), "a b")
		equal(t, "moved", turn(there, "c"), "lost: c")
		equal(t, "stayed", turn(there, "d"), "c d")
		equal(t, "back at a copy that is behind", turn(here, "e"), "lost: a b e")

		stored, err := os.ReadFile("testdata/bookmark-v1.json")
		must(t, err)
		bookmark = string(stored)
		equal(t, "from another process", turn(here, "f"), "lost: a b e f")
	})
}

func TestMovingLosesNothingOnAServerWithNoSession(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		entry, _ := remote(t, script{Modern: modern})
		before, after := chatOf("ada"), chatOf("ada")
		start(t, entry).serves(before)
		must(t, after.Resume(before.Bookmark()))
		result, err := start(t, entry).echoAs(after)
		must(t, err)
		equal(t, "lost", mcpkeep.StateLost(result), !modern)
	})
}

func TestABadBookmarkIsRefused(t *testing.T) {
	for text, want := range map[string]string{"{": "not one that", "{}": "not one that", `{"version":2}`: "later release"} {
		refused(t, chatOf("ada").Resume(text), want)
	}
}

func TestAUsersSubscriptionOutlastsTheirLogin(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.Intercept(func(w http.ResponseWriter, r *http.Request, method string) bool {
		var request struct{ ID json.RawMessage }
		if method != "resources/subscribe" || json.NewDecoder(r.Body).Decode(&request) != nil {
			return false
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{}}`, request.ID)
		return true
	})
	p.entry.Instance = config.PerUser
	f, ada := p.start(), chatOf("ada")
	f.logsIn("ada")
	_, err := f.Request(t.Context(), "s", "resources/subscribe", map[string]string{"uri": "note:cover"}, mcpkeep.WithConversation(ada))
	must(t, err)
	instance := f.Status()[1].Instance
	p.Expire(true)
	eventually(t, "the refusal", func() bool {
		_, err := f.echoAs(ada)
		return errors.Is(err, mcpkeep.ErrLoginNeeded) && f.Status()[1].State == states.Parked
	})
	f.logsIn("ada")
	f.serves(ada)
	equal(t, "instance", f.Status()[1].Instance, instance)
}
