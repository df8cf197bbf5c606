package jsonrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// MaxPages bounds the pages of one list.
const MaxPages = 50

// ErrTooManyPages ends a list that has more than MaxPages, or more bytes than its reader takes.
var ErrTooManyPages = errors.New("the list is over the limit")

// Pages yields each page of a list, and at most one error, last. fetch makes one request with those params.
//
// An empty cursor is a cursor like any other, but some servers mean it as the end. So if it is refused, leads
// back to the first page or comes at the limit, the list is complete. So it is at a cursor that has been seen before.
func Pages(maxBytes int, fetch func(params json.RawMessage) (json.RawMessage, error)) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		var params, first json.RawMessage
		seen, size, afterEmpty := map[string]bool{}, 0, false
		for {
			page, err := fetch(params)
			if _, isRefusal := errors.AsType[*Error](err); afterEmpty && (isRefusal || bytes.Equal(page, first)) {
				return
			}
			if !yield(page, err) || err != nil {
				return
			}
			cursor, hasCursor := rawjson.Text(rawjson.Get(page, "nextCursor"))
			if !hasCursor || seen[cursor] {
				return
			}
			if first == nil {
				first = page
			}
			seen[cursor], size, afterEmpty = true, size+len(page), cursor == ""
			if len(seen) == MaxPages || size > maxBytes {
				if !afterEmpty {
					yield(nil, ErrTooManyPages)
				}
				return
			}
			params = rawjson.With(nil, "cursor", rawjson.Quote(cursor))
		}
	}
}

// Items returns those on a page of the method's list. One that lacks its key is left out and counted, since
// a client would refuse the whole list for it. The others stay as they were written, however odd.
func Items(method string, page json.RawMessage) (items []json.RawMessage, malformed int) {
	list := Lookup(method)
	all, count := rawjson.Get(page, list.Items), 0
	rawjson.Elements(all, func(item []byte) {
		if rawjson.IsObject(item) && len(item) > len(list.ItemKey)+len(`{"":""`) {
			count++
		}
	})
	items = slices.Grow(items, count) // at once, since growing by steps would cost five times as much
	rawjson.Elements(all, func(item []byte) {
		if key := rawjson.Get(item, list.ItemKey); len(key) > 0 && key[0] == '"' {
			items = append(items, item)
		} else {
			malformed++
		}
	})
	return items, malformed
}
