package listing

import (
	"maps"
	"slices"
	"time"
)

// A Record is what a server said when it was last started, besides its tools. It is immutable once it is in a Listing.
// Its JSON parts are strings, so that they come back from a file byte for byte.
type Record struct {
	// Failed is set, and nothing else is, if that start failed.
	Failed bool `json:"failed,omitempty"`
	// Handshake is the result of initialize or server/discover, and Protocol the version that was agreed.
	Handshake string `json:"handshake,omitempty"`
	Protocol  string `json:"protocol,omitempty"`
	// Lists holds the answer for prompts, resources and templates, by method. It lacks those that could not be fetched.
	Lists map[string]Answer `json:"lists,omitempty"`
	// Due is when the record must be checked against the server, and Files sums up those that its command names.
	Due   time.Time `json:"due,omitzero"`
	Files string    `json:"files,omitempty"`
	// AsksRoots is set if the server has asked for its roots. Spoke is when it last sent something that nobody had asked for.
	AsksRoots bool      `json:"asks_roots,omitempty"`
	Spoke     time.Time `json:"spoke,omitzero"`
}

// An Answer is a whole list on one page, or else the message with which the server refuses the method.
type Answer struct {
	Result  string `json:"result,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

// WithRecord returns a copy of the listing that has that record.
func (l *Listing) WithRecord(record Record) *Listing {
	copied := *l
	copied.Record = &record
	return &copied
}

// HasSameTools reports whether two listings have the same tools, in the same order.
func (l *Listing) HasSameTools(other *Listing) bool {
	return slices.EqualFunc(l.Tools, other.Tools, func(a, b Tool) bool { return toCached(a) == toCached(b) })
}

// OffersTheSame reports whether two listings that have records have the same tools and lists.
func (l *Listing) OffersTheSame(other *Listing) bool {
	return l.HasSameTools(other) && maps.Equal(l.Record.Lists, other.Record.Lists)
}
