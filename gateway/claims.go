package gateway

import (
	"encoding/json"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file indexes which URIs each server's lists lay claim to.

// A claim is the hash of a URI, of the fixed beginning of a template, or of a scheme.
type claim uint64

var uriSeed, beginningSeed, schemeSeed = maphash.MakeSeed(), maphash.MakeSeed(), maphash.MakeSeed()

func claimOnURI(uri string) claim        { return claim(maphash.String(uriSeed, uri)) }
func claimOnBeginning(text string) claim { return claim(maphash.String(beginningSeed, text)) }

func claimOnScheme(uri string) claim {
	scheme, _, _ := strings.Cut(uri, ":")
	return claim(maphash.String(schemeSeed, scheme))
}

// claimOf returns the claim that an item of the method's list makes.
func claimOf(method, listed string) claim {
	if fixed, _, isTemplate := strings.Cut(listed, "{"); isTemplate && method == jsonrpc.ListTemplates {
		return claimOnBeginning(fixed)
	}
	return claimOnURI(listed)
}

// claims holds what one list lays claim to. Both slices are sorted.
type claims struct {
	all []claim
	// lengths holds the lengths of the templates' fixed beginnings.
	lengths []int
}

func claimsOf(method string, l *list) (c claims) {
	var lastScheme claim
	l.eachItem(method, func(listed string, _ json.RawMessage) {
		c.all = append(c.all, claimOf(method, listed))
		if scheme := claimOnScheme(listed); scheme != lastScheme {
			c.all, lastScheme = append(c.all, scheme), scheme
		}
		if length := strings.IndexByte(listed, '{'); length > 0 && method == jsonrpc.ListTemplates {
			c.lengths = append(c.lengths, length)
		}
	})
	slices.Sort(c.all)
	slices.Sort(c.lengths)
	return claims{slices.Compact(c.all), slices.Compact(c.lengths)}
}

func (c claims) has(wanted claim) bool {
	_, found := slices.BinarySearch(c.all, wanted)
	return found
}

// claimants are the lists of resources and templates that a conversation sees, in the order of their servers.
type claimants []claimant

type claimant struct {
	listKey
	*list
}

// claimants has the last lists of a server that is down too, since its URIs are still nobody else's.
func (talk *conversation) claimants() (all claimants) {
	descriptions := talk.descriptions()
	for _, server := range talk.up.serverNames() {
		said, isUp := descriptions[server]
		if isUp && !offers(said, jsonrpc.Lookup(jsonrpc.ListResources).Capability) {
			continue
		}
		for _, method := range []string{jsonrpc.ListResources, jsonrpc.ListTemplates} {
			key := listKey{server, said.Instance, method}
			all = append(all, claimant{key, talk.up.lastList(key)})
		}
	}
	return all
}

// making returns the servers that make a claim.
func (all claimants) making(wanted claim) (servers []string) {
	for _, c := range all {
		if c.claims.has(wanted) {
			servers = append(servers, c.server)
		}
	}
	return slices.Compact(servers)
}

// contest reports whether any other server makes that claim too.
func (all claimants) contest(server string, wanted claim) bool {
	return slices.ContainsFunc(all, func(c claimant) bool { return c.server != server && c.claims.has(wanted) })
}

// byTemplate returns the servers that have the longest template that begins as the URI does.
func (all claimants) byTemplate(uri string) []string {
	longest := 0
	for _, c := range all {
		for _, length := range c.claims.lengths {
			if length > longest && length <= len(uri) && c.claims.has(claimOnBeginning(uri[:length])) {
				longest = length
			}
		}
	}
	if longest == 0 {
		return nil
	}
	return all.making(claimOnBeginning(uri[:longest]))
}
