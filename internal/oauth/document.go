package oauth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
)

const (
	// Version 2 added a DPoP key and the login at an identity provider, and version 3 the records by terms.
	currentVersion = 3
	maxRecordBytes = 1 << 20
	// maxSpareRecords bounds the records in a document that no person has logged in for.
	maxSpareRecords = 32
)

// A document is all that is stored under one key.
type document struct {
	Version int `json:"version"`
	// record is the only one of versions 1 and 2, whose terms are unknown. It stays until an entry claims it.
	record
	Records map[string]record `json:"records"`
}

// An origin is where in its document a record belongs.
type origin int

const (
	own      origin = iota // under the entry's terms
	claimed                // it is an earlier version's, and moves there when it is saved
	borrowed               // it is an earlier version's, and stays, since it may have been made for another entry
)

var errDamaged = errors.New("is damaged, or from a newer release")

func decodeDocument(data []byte) (*document, error) {
	d := &document{}
	if data == nil {
		return d, nil
	}
	if len(data) > maxRecordBytes || json.Unmarshal(data, d) != nil || d.Version < 1 || d.Version > currentVersion {
		return nil, errDamaged
	}
	lostKey := func(r record) bool { return r.grant().Bound && r.grant().Key == nil }
	lostRecords := d.Version == currentVersion && d.Records == nil
	if lostRecords || lostKey(d.record) || slices.ContainsFunc(slices.Collect(maps.Values(d.Records)), lostKey) {
		return nil, errDamaged
	}
	return d, nil
}

// recordFor returns an entry's record. If it has none, that is empty but for the issuer which has
// seen the client's credentials, so that an edit of the terms does not free them for another.
func (d *document) recordFor(t terms, o *config.OAuth) record {
	r, found := d.Records[t.digest]
	if from, fits := d.fit(o); !found && fits {
		r = d.record
		r.origin = from
	}
	r.Issuer = cmp.Or(r.Issuer, d.Issuer)
	for _, digest := range slices.Sorted(maps.Keys(d.Records)) {
		r.Issuer = cmp.Or(r.Issuer, d.Records[digest].Issuer)
	}
	r.terms, r.document = t, d
	return r
}

// fit says whether an earlier version's record can be the entry's. A token that took no person never is,
// since nothing shows whose credentials it came from, and a new one costs one request.
func (r record) fit(o *config.OAuth) (_ origin, fits bool) {
	g, asked := r.grant(), strings.Fields(o.Scope)
	otherIssuer := o.Issuer != "" && !sameIssuer(o.Issuer, r.Issuer)
	switch {
	case !isInteractive(o) || g.Login == "" || otherIssuer || g.lacks(asked):
		return own, false
	case len(asked) > 0 && len(union(asked, g.Scopes, []string{offline})) > len(union(asked, []string{offline})):
		return borrowed, true // the entry's own after a step-up, or one that asks for more
	}
	return claimed, true
}

// replacing returns the document that r came from, with r as it is now. A nil document is an empty one.
func (d *document) replacing(r record) *document {
	next := d.without(r)
	if r.origin == borrowed {
		next.record = r
		return next
	}
	if next.grant().Login == "" {
		next.record = record{}
	}
	next.dropSpares()
	r.origin = own
	next.Records[r.terms.digest] = r
	return next
}

func (d *document) without(r record) *document {
	d = cmp.Or(d, &document{})
	next := &document{Version: currentVersion, record: d.record, Records: map[string]record{}}
	maps.Copy(next.Records, d.Records)
	delete(next.Records, r.terms.digest)
	if r.origin != own {
		next.record = record{}
	}
	return next
}

// dropSpares makes room for one more record, at the cost of the tokens that end first.
func (d *document) dropSpares() {
	spares := slices.DeleteFunc(slices.Sorted(maps.Keys(d.Records)), func(digest string) bool {
		return d.Records[digest].grant().Login != ""
	})
	slices.SortStableFunc(spares, func(a, b string) int {
		return d.Records[b].grant().Expiry.Compare(d.Records[a].grant().Expiry)
	})
	for i, digest := range spares {
		if g := d.Records[digest].grant(); i >= maxSpareRecords-1 || (g.AccessToken != "" && !g.alive()) {
			delete(d.Records, digest)
		}
	}
}

// isEmpty overlooks an earlier version's token that took no person, which nobody will use.
func (d *document) isEmpty() bool { return len(d.Records) == 0 && d.grant().Login == "" }

func (d *document) encode() ([]byte, error) {
	data, err := json.MarshalIndent(d, "", "  ")
	if len(data) > maxRecordBytes {
		return nil, fmt.Errorf("the record would be larger than the limit of %d bytes", maxRecordBytes)
	}
	return data, err
}
