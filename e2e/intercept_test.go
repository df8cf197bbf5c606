package e2e

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// twoServers supervises server under the names a and b. Only b's entry has the secret.
func twoServers(t *testing.T, server *keeptest.Server, secret string, configure func(*mcpkeep.Options)) *fixture {
	t.Helper()
	cfg := &config.Config{Servers: servers{
		"a": {Transport: config.Custom, Protocol: config.Legacy},
		"b": {Transport: config.Custom, Protocol: config.Legacy, Secrets: []string{secret}},
	}}
	return startAll(t, cfg, configure, func(o *mcpkeep.Options) { o.Transport = server.Transport }).ready()
}

func TestASubscriptionThatAnInterceptorAnswersEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := twoServers(t, keeptest.New(nil), "unused-secret", func(o *mcpkeep.Options) {
			o.Intercept = func(context.Context, *mcpkeep.Request, mcpkeep.Handler) (*mcpkeep.Response, error) {
				return &mcpkeep.Response{Result: []byte("{}")}, nil
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		updates, err := f.Subscribe(ctx, "a", "a:b")
		must(t, err)
		cancel()
		synctest.Wait()
		select {
		case <-updates:
		default:
			t.Error("the channel is still open")
		}
	})
}

func TestAnExcerptMasksTheSecretsOfTheServerThatAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const secret = "swordfish-of-b"
		server, excerpt := keeptest.New(nil), ""
		server.AddTextTool("tell", "it is "+secret)
		f := twoServers(t, server, secret, func(o *mcpkeep.Options) {
			o.Intercept = func(ctx context.Context, r *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
				r.Server = "b"
				return next(ctx, r)
			}
			o.OnCall = func(_ context.Context, r mcpkeep.CallRecord) { _, excerpt = r.Excerpts(1000) }
		})
		_, err := f.CallRemote(t.Context(), "a", "tell", nil)
		must(t, err)
		if !strings.Contains(excerpt, "it is ") || strings.Contains(excerpt, secret) {
			t.Errorf("the excerpt is %s", excerpt)
		}
	})
}
