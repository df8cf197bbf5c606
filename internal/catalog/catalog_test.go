package catalog

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

var quiet = slog.New(slog.DiscardHandler)

func listOf(names ...string) *listing.Listing {
	l := &listing.Listing{}
	for _, name := range names {
		l.Tools = append(l.Tools, listing.Tool{Name: name})
	}
	l.Finish()
	return l
}

func configOf(servers ...string) *config.Config {
	cfg := &config.Config{Servers: map[string]config.Server{}}
	for _, server := range servers {
		cfg.Servers[server] = config.Server{}
	}
	return cfg
}

func declared(servers ...string) *Catalog {
	c := Open("", "")
	c.DeclareFrom(configOf(servers...))
	return c
}

func (c *Catalog) offer(server string, tools ...string) {
	c.Set(Key{Server: server}, &config.Server{}, listOf(tools...), quiet)
}

func (c *Catalog) items() []Item {
	return c.Items(nil)
}

type rawNames struct{ server, tool string }

func (c *Catalog) given() map[rawNames]string {
	names := map[rawNames]string{}
	for _, item := range c.items() {
		names[rawNames{item.Server, item.Tool.Name}] = item.Name
	}
	return names
}

func TestNames(t *testing.T) {
	const hash = `_[0-9a-f]{8}`
	long := strings.Repeat("x", 100)
	for _, c := range []struct {
		server      string
		tools, want []string
	}{
		{"git-hub", []string{"docs.create"}, []string{"mcp__git_hub__docs_create"}},
		{"s", []string{"é/日"}, []string{"mcp__s_____"}},
		{"s", []string{"a_b", "a-b"}, []string{"mcp__s__a_b" + hash, "mcp__s__a_b"}},
		{"s", []string{"report_20240101"}, []string{"mcp__s__report_20240101"}},
		{"s", []string{long[:56], long[:57]}, []string{"mcp__s__x{56}", "mcp__s__x{47}" + hash}},
		{long, []string{"search"}, []string{"mcp__x+__search" + hash}},
	} {
		catalog := declared(c.server)
		catalog.offer(c.server, c.tools...)
		for i, tool := range c.tools {
			if got := catalog.given()[rawNames{c.server, tool}]; !regexp.MustCompile("^" + c.want[i] + "$").MatchString(got) {
				t.Errorf("%q of %q is %s, want %s", tool, c.server, got, c.want[i])
			}
		}
	}
}

// Hosts keep names in conversations and approval lists, so no release may change the hash.
func TestAHashedNameIsTheSameInEveryRelease(t *testing.T) {
	c := declared("s")
	c.offer("s", "a-b", "a_b")
	if got := c.given()[rawNames{"s", "a_b"}]; got != "mcp__s__a_b_a6c0ce07" {
		t.Error(got)
	}
}

func TestNamesAreLegalUniqueAndIndependentOfConnectOrder(t *testing.T) {
	legalName := regexp.MustCompile(`^[A-Za-z0-9_]{1,64}$`)
	pieces := []string{"a", "a", "b", "_", "__", "-", ".", "é", strings.Repeat("x", 19), strings.Repeat("x", 45)}
	total, hashed := 0, 0
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		word := func() (text string) {
			for range 1 + random.IntN(3) {
				text += pieces[random.IntN(len(pieces))]
			}
			return text
		}
		tools := map[string][]string{}
		for range 5 {
			tools[word()] = []string{word(), word(), word(), word()}
		}
		servers := slices.Sorted(maps.Keys(tools))
		connect := func() *Catalog {
			shuffle := func() {
				random.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
			}
			shuffle()
			c := declared(servers...)
			shuffle()
			for _, server := range servers {
				c.offer(server, tools[server]...)
			}
			return c
		}
		// Chance would never give one server a tool that spells the name of another's.
		for _, item := range connect().items() {
			for _, server := range servers {
				if rest, ok := strings.CutPrefix(item.Name, prefixOf(server)); ok && rest != "" && server != item.Server {
					tools[server] = append(tools[server], rest)
				}
			}
		}
		c := connect()
		for raw, name := range c.given() {
			server, tool, _ := c.Lookup(name)
			if !legalName.MatchString(name) || raw != (rawNames{server, tool}) || !CouldSupply(server, name) {
				t.Fatalf("seed %d: %q is named %q, which leads to %q of %q", seed, raw, name, tool, server)
			}
			if total++; name != prefixOf(server)+legal(tool) {
				hashed++
			}
		}
		for range 3 {
			if other := connect().given(); !maps.Equal(c.given(), other) {
				t.Fatalf("seed %d, in the order %q:\n%q\nbut before:\n%q", seed, servers, other, c.given())
			}
		}
	}
	if t.Logf("%d names, %d hashed", total, hashed); hashed < total/5 || hashed > total*4/5 {
		t.Error("the cases are too one-sided")
	}
}

func TestTheFirstHolderKeepsAName(t *testing.T) {
	c := declared("a_b")
	c.offer("a_b", "x_y")
	c.Set(Key{Server: "a_b"}, &config.Server{}, nil, quiet)
	c.DeclareFrom(configOf("a-b"))
	c.offer("a-b", "x_y") // each newcomer would have won a tie
	c.offer("a_b", "x-y")
	if server, tool, _ := c.Lookup("mcp__a_b__x_y"); server != "a_b" || tool != "x_y" {
		t.Errorf("the name of a withdrawn tool went to %q of %q", tool, server)
	}
	c.offer("a_b", "x-y", "x_y")
	if got := c.given(); got[rawNames{"a_b", "x_y"}] != "mcp__a_b__x_y" || len(got) != 3 {
		t.Error(got)
	}
}

func TestAServerThatKeepsRenamingIsRememberedWithinALimit(t *testing.T) {
	c := declared("s")
	for round := range 2 + maxRemembered/listing.MaxTools {
		names := []string{"a_b"}
		for i := range listing.MaxTools - 2 {
			names = append(names, fmt.Sprint(round, "x", i))
		}
		if round > 0 {
			names = append(names, "a-b")
		}
		c.offer("s", names...)
	}
	if _, tool, _ := c.Lookup("mcp__s__a_b"); tool != "a_b" || len(c.names) > maxRemembered {
		t.Errorf("%d names, and a listed tool's is held by %q", len(c.names), tool)
	}
}

func TestChangedAndVersion(t *testing.T) {
	const before = `{"name":"t","description":"d","inputSchema":{"properties":{"a":{"enum":["x","y"]},"b":{}},"type":"object"}}`
	edit := func(old, edited string) string { return strings.Replace(before, old, edited, 1) }
	for name, c := range map[string]struct {
		after   string
		changed bool
	}{
		"the same":                   {before, false},
		"spacing, order and escapes": {`{"name":"t","description":"d","inputSchema":{ "type":"object", "properties":{"b":{},"a":{"enum":["\u0078","y"]}}}}`, false},
		"description":                {edit(`"d"`, `"e"`), true},
		"title":                      {edit(`"d"`, `"d","title":"T"`), true},
		"annotations":                {edit(`"d"`, `"d","annotations":{"readOnlyHint":true}`), true},
		"output schema":              {edit(`"d"`, `"d","outputSchema":{}`), true},
		"a deep value":               {edit(`"y"`, `"z"`), true},
		"a value after a nested one": {edit(`"b":{}`, `"b":true`), true},
		"parameters swapped":         {edit(`"a":{"enum":["x","y"]},"b":{}`, `"b":{"enum":["x","y"]},"a":{}`), true},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			catalog := declared("s")
			set := func(tool string) uint64 {
				l := &listing.Listing{}
				l.Add([]byte(tool))
				catalog.Set(Key{Server: "s"}, &config.Server{}, l, slog.New(slog.NewTextHandler(&log, nil)))
				return catalog.Version()
			}
			first, second, third := set(before), set(c.after), set(c.after)
			if first == 0 || (second > first) != c.changed || third != second {
				t.Errorf("versions %d, %d, %d", first, second, third)
			}
			if warnings := strings.Count(log.String(), "changed"); catalog.items()[0].Changed != c.changed || (warnings == 1) != c.changed {
				t.Errorf("Changed is %t, after %d warnings", catalog.items()[0].Changed, warnings)
			}
			if catalog.Set(Key{Server: "s"}, &config.Server{}, nil, quiet); catalog.Version() <= third || catalog.Count(Key{Server: "s"}) != 0 {
				t.Error("withdrawing the tools made no new version")
			}
		})
	}
}

func TestWhatIsOffered(t *testing.T) {
	for _, c := range []struct {
		name               string
		resources, prompts bool
		filters            config.Tools
		want               string
	}{
		{"no capability", false, false, config.Tools{}, "get_prompt z"},
		{"resources", true, false, config.Tools{}, "get_prompt z list_resources read_resource"},
		{"its own tool wins", false, true, config.Tools{}, "get_prompt z list_prompts"},
		{"turned off", true, true, config.Tools{NoResources: true, NoPrompts: true}, "get_prompt z"},
		{"exclude wins", true, true, config.Tools{Include: []string{"list_*", "z"}, Exclude: []string{"*prompts"}}, "z list_resources"},
		{"empty include", true, true, config.Tools{Include: []string{}}, ""},
	} {
		l, catalog := listOf("z", "get_prompt"), declared("s")
		l.Resources, l.Prompts = c.resources, c.prompts
		catalog.Set(Key{Server: "s"}, &config.Server{Tools: c.filters}, l, quiet)
		var names []string
		for _, item := range catalog.items() {
			if names = append(names, item.Tool.Name); item.InputSchema != nil && !json.Valid(item.InputSchema) {
				t.Errorf("the schema of %s is not JSON", item.Name)
			}
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%s: %q, want %q", c.name, got, c.want)
		}
	}
}

func TestRemovedServersAreForgottenOldestFirst(t *testing.T) {
	c := declared("back")
	c.offer("back", "t")
	c.Remove("back")
	c.DeclareFrom(configOf("back"))
	for i := range 3 * maxRemovedServers {
		server := fmt.Sprint("s", i)
		c.DeclareFrom(configOf(server))
		c.offer(server, "t")
		c.Remove(server)
		c.offer(server, "late")
	}
	const want = maxRemovedServers + 1
	if len(c.servers) != want || len(c.names) != want || len(c.prefixes) != want || len(c.items()) != 0 {
		t.Errorf("%d servers, %d names, %d prefixes, %d tools",
			len(c.servers), len(c.names), len(c.prefixes), len(c.items()))
	}
	if _, _, known := c.Lookup("mcp__back__t"); !known {
		t.Error("a server that came back was forgotten")
	}
	if c.Count(Key{Server: "s0"}) != 0 || c.Warnings("s0") != nil || c.Withheld(Key{Server: "s0"}) != nil {
		t.Error("a forgotten server has tools or warnings")
	}
}

// The fixture is never rewritten: a file that one release wrote must open in every later one.
func TestSeenFormatVersion1Opens(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	c := Open(dir, "default")
	c.DeclareFrom(configOf("s"))
	list := listOf("edited", "same")
	list.Tools[0].Description = "New."
	c.Set(Key{Server: "s"}, &config.Server{}, list, quiet)
	if items := c.items(); !items[0].Changed || items[1].Changed {
		t.Errorf("%+v", items)
	}
	if err := c.Close(t.Context()); err != nil {
		t.Error(err)
	}
}

// A server may reserve a tool for an app only on the connection of a client that can show one.
func TestOneCallersListDoesNotTakeAToolFromTheOthers(t *testing.T) {
	reserved := listOf("t")
	reserved.Tools[0].AppOnly = true
	everybody, own := Key{Server: "s"}, Key{Server: "s", Instance: "a"}
	for _, keys := range [][2]Key{{everybody, own}, {own, everybody}} {
		c := declared("s")
		c.Set(keys[0], &config.Server{}, listOf("t"), quiet)
		c.Set(keys[1], &config.Server{}, reserved, quiet)
		if _, _, known := c.Lookup("mcp__s__t"); !known {
			t.Errorf("%v offers a tool whose name is unknown", keys[0])
		}
		c.Set(keys[0], &config.Server{}, reserved, quiet)
		if _, _, known := c.Lookup("mcp__s__t"); known {
			t.Error("a model can call a tool that every list reserves")
		}
	}
}
