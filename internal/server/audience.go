package server

import (
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
)

// An audience is who has sent an instance requests, on any of its connections. What a child prints has no proven
// owner, so a caller's error holds it only while there has been one person. The zero value is nobody.
type audience struct {
	first  atomic.Pointer[inbound.Party]
	isMany atomic.Bool
}

func (a *audience) add(party *inbound.Party) {
	if a.first.Load() == nil && a.first.CompareAndSwap(nil, party) {
		return
	}
	if !a.isMany.Load() && !party.IsSamePerson(a.first.Load()) {
		a.isMany.Store(true)
	}
}

// hasOtherThan reports whether any other person has sent a request.
func (a *audience) hasOtherThan(party *inbound.Party) bool {
	first := a.first.Load()
	return a.isMany.Load() || first != nil && !party.IsSamePerson(first)
}
