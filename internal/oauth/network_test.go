package oauth

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep/config"
)

// The public addresses are from the ranges kept for documentation. All of them exist only in a world.
func hosts() map[string]string {
	return map[string]string{
		"public.test": "192.0.2.1", "other.test": "192.0.2.2", "lan.test": "10.0.0.1",
		"tailnet.test": "100.64.0.1 fd7a::1", "inner.test": "10.0.0.66",
		"mixed.test": "192.0.2.3 10.0.0.66", "link.test": "169.254.0.66", "localhost": "127.0.0.66",
		"rebinding.test": "192.0.2.4|10.0.0.66",
	}
}

var service = config.OAuth{Flow: config.ClientCredentials, ClientID: "id", ClientSecret: "secret"}

func TestWhichIssuersAServerMayName(t *testing.T) {
	for _, c := range []struct{ server, issuer, named, refusal string }{
		{"https://public.test", "https://other.test", "", ""},
		{"https://lan.test", "https://other.test", "", ""},
		{"https://lan.test", "https://inner.test", "", ""},
		{"http://lan.test", "http://10.0.0.66:8080", "", ""},
		{"https://tailnet.test", "https://100.64.0.66", "", ""},
		{"http://100.64.0.1", "http://tailnet.test", "", ""},
		{"http://localhost", "https://inner.test", "", ""},
		{"https://public.test", "https://inner.test", "https://inner.test", ""},

		{"https://public.test", "https://inner.test", "", "is private"},
		{"https://public.test", "https://10.0.0.66", "", "is private"},
		{"https://public.test", "https://[::ffff:10.0.0.66]", "", "is private"},
		{"https://public.test", "https://[64:ff9b::10.0.0.66]", "", "is private"},
		{"https://public.test", "https://[fd00::66]", "", "is private"},
		{"https://public.test", "https://100.64.0.66", "", "is private"},
		{"https://public.test", "http://localhost", "", "is private"},
		{"https://public.test", "http://0.0.0.0:66", "", "is private"},
		{"https://public.test", "https://mixed.test", "", "is private"},
		{"https://public.test", "https://rebinding.test", "", "is private"},
		{"https://mixed.test", "https://inner.test", "", "is private"},
		{"https://mixed.test", "https://mixed.test:8443", "", "is private"},
		{"https://rebinding.test", "https://inner.test", "", "is private"},
		{"https://lan.test", "https://link.test", "", "is reserved"},
		{"https://lan.test", "http://other.test", "", "must be https"},
		{"https://public.test", "http://other.test", "http://other.test", "must be https"},
		{"https://public.test", "file://other.test", "", "not a web address"},
	} {
		t.Run(c.server+" names "+c.issuer, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, o := newWorld(t, hosts()), service
				w.Set(settings{Resource: members{"authorization_servers": []string{c.issuer}}})
				o.Issuer = c.named
				expect(t, w.client(c.server+"/mcp", o, &MemoryStore{}).Login(t.Context(), Person{}), c.refusal)
				if c.refusal != "" && (w.reached("66") || w.Count("token") > 0) {
					t.Errorf("dialled %v", w.dialled)
				}
			})
		})
	}
}

func TestNoAddressFromAPublicServerLeadsInside(t *testing.T) {
	const inner = "https://inner.test/oauth/"
	person := Person{ShowCode: func(context.Context, DeviceCode) error { return nil }}
	device := config.OAuth{Flow: config.Device}
	for name, c := range map[string]struct {
		o        config.OAuth
		endpoint string
		handler  http.HandlerFunc
	}{
		"token":        {o: service, endpoint: "token_endpoint"},
		"registration": {o: device, endpoint: "registration_endpoint"},
		"device":       {o: device, endpoint: "device_authorization_endpoint"},
		"login page":   {endpoint: "authorization_endpoint"},
		"challenge": {o: service, handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+inner+`"`)
			w.WriteHeader(http.StatusUnauthorized)
		}},
		"redirect": {o: service, handler: func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, inner, http.StatusFound)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, person := newWorld(t, hosts()), person
				w.Set(settings{Issuer: members{cmp.Or(c.endpoint, "unused"): inner}})
				if c.handler != nil {
					w.handler = c.handler
				}
				person.Browse = func(context.Context, string) (string, error) { panic("a browser was opened") }
				client := w.client("https://public.test/mcp", c.o, &MemoryStore{})
				expect(t, client.Login(t.Context(), person), "is private")
				if w.reached("66") {
					t.Errorf("dialled %v", w.dialled)
				}
			})
		})
	}
}

func TestChallengeFromBeforeARebindingIsNotFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, hosts())
		c := w.client("https://lan.test/mcp", service, &MemoryStore{})
		c.challenge = challenge{seen: true, metadataURL: "http://inner.test/reboot"}
		must(t, c.Login(t.Context(), Person{}))
		if w.reached("66") {
			t.Errorf("dialled %v", w.dialled)
		}
	})
}

func TestProxyMayBePrivateAndLiftsNoCheck(t *testing.T) {
	for issuer, refusal := range map[string]string{"http://inner.test": "", "http://link.test": "is reserved"} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, hosts())
			w.proxy = &url.URL{Scheme: "http", Host: "10.0.0.9:3128"}
			w.Set(settings{Resource: members{"authorization_servers": []string{issuer}}})
			expect(t, w.client("http://lan.test/mcp", service, &MemoryStore{}).Login(t.Context(), Person{}), refusal)
			if w.reached("66") || !w.reached("10.0.0.9:3128") {
				t.Errorf("dialled %v", w.dialled)
			}
		})
	}
}

func TestFailedLookupOfAPrivateServerPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, hosts())
		c := w.client("https://unknown.test/mcp", config.OAuth{}, &MemoryStore{})
		old := grant{TokenURL: "https://inner.test/oauth/token", AccessToken: "access", RefreshToken: "refresh"}
		hold(t, c, "https://inner.test", old)
		if err := c.renew(t.Context(), "access"); !mayPass(err) || w.reached("66") {
			t.Errorf("got %v, and dialled %v", err, w.dialled)
		}
	})
}

func TestOutageOfTheMetadataIsNoChangeOfIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, hosts())
		w.Set(settings{Resource: members{"authorization_servers": []string{"https://other.test"}}})
		c := w.client("https://public.test/mcp", service, &MemoryStore{})
		must(t, c.Login(t.Context(), Person{}))
		w.handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
		})
		err := c.Login(t.Context(), Person{})
		expect(t, err, "HTTP 502")
		if !mayPass(err) {
			t.Errorf("%v is final", err)
		}
	})
}
