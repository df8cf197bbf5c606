package result

import (
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// IsError reports what Decode would of a result's IsError, without decoding the rest.
func IsError(raw []byte) bool {
	var d decoder
	rawjson.Members(raw, d.add)
	return !slices.Contains(waysToSayNo, string(d.isError))
}
