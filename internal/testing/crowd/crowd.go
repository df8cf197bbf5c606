package crowd

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Crowd is the clients of one gateway.
type Crowd struct {
	HTTP *http.Client
	URL  string
	// Servers names the gateway's entries, each of which is a [Server].
	Servers []string
	Seed    uint64
	// Pace is the longest that a job takes. The clients' pauses and deadlines are in proportion to it.
	Pace time.Duration

	mu     sync.Mutex
	leaks  []string
	writes map[string]string // the last response to each, by its mark
	// overheard counts the logs, questions and progress that reached their owners.
	overheard int
}

// Run has three legacy clients, three modern ones that name no conversation, and one that does, make calls until
// ctx ends.
func (c *Crowd) Run(ctx context.Context) {
	const clients = 7
	c.writes = map[string]string{}
	var running sync.WaitGroup
	for i := range clients {
		one := &client{Crowd: c, secret: fmt.Sprint("secret", i), modern: i >= 3, header: http.Header{"Content-Type": {"application/json"}}}
		if i == clients-1 {
			one.header.Set("Mcpkeep-Conversation", "named")
		}
		running.Go(func() { one.run(ctx, rand.New(rand.NewPCG(c.Seed, uint64(i)))) })
	}
	running.Wait()
}

func (c *client) run(ctx context.Context, r *rand.Rand) {
	defer c.listening.Wait()
	if !c.modern {
		c.open(ctx)
	}
	endings := []string{plain, plain, talk, talk, talkLater, talkLater, asTask, asTask, asTask, fail, refuse, die}
	statuses := []int{http.StatusOK, http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests}
	upTo := func(paces int) time.Duration { return 1 + time.Duration(r.Int64N(int64(paces)*int64(c.Pace))) }
	for n := 0; timing.Sleep(ctx, upTo(3)); n++ {
		given := job{
			Mark: fmt.Sprintf("%s.%d;", c.secret, n), Then: endings[r.IntN(len(endings))],
			Takes: c.Pace/10 + upTo(1), Status: statuses[r.IntN(len(statuses))],
		}
		call, cancel := context.WithTimeout(ctx, upTo(12)) // some give up while the server works
		response := c.write(call, c.Servers[r.IntN(len(c.Servers))], given)
		cancel()
		c.mu.Lock()
		c.writes[given.Mark] = string(response)
		c.mu.Unlock()
	}
}

var anySecret = regexp.MustCompile(`secret\d+`)

func (c *Crowd) see(own, line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	secrets := anySecret.FindAllString(line, -1)
	switch {
	case slices.ContainsFunc(secrets, func(secret string) bool { return secret != own }):
		c.leaks = append(c.leaks, fmt.Sprintf("a leak: the client with %s was sent %s", own, line))
	case secrets != nil && strings.Contains(line, `"method"`):
		c.overheard++
	}
}

// Tally counts what happened, by kind, so that a test can tell that each kind did.
type Tally map[string]int

// Kinds are those that a Tally counts.
var Kinds = []string{"results", "errors after the work", "writes not sent", "writes of unknown outcome", "notices and questions"}

// Judge follows Run. It holds what each client was told against the marks that the servers have run.
func (c *Crowd) Judge(ran []string) (_ Tally, faults []string) {
	runs := map[string]int{}
	for _, mark := range ran {
		runs[mark]++
	}
	tally, faults := Tally{"notices and questions": c.overheard}, c.leaks
	for _, mark := range slices.Sorted(maps.Keys(c.writes)) {
		response, isTrue := c.writes[mark], true
		switch {
		case strings.Contains(response, `"not_sent"`):
			tally["writes not sent"]++
			isTrue = runs[mark] == 0
		case strings.Contains(response, `"done `):
			tally["results"]++
			isTrue = runs[mark] == 1 && strings.Contains(response, "done "+mark)
		case strings.Contains(response, "after "+mark):
			tally["errors after the work"]++
		default:
			tally["writes of unknown outcome"]++
		}
		if !isTrue || runs[mark] > 1 {
			faults = append(faults, fmt.Sprintf("an untruth: %s ran %d times, and its client was told %s", mark, runs[mark], response))
		}
	}
	return tally, faults
}
