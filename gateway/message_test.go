package gateway

import (
	"encoding/json"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// FuzzReadMessage is the quick half of FuzzReadingAClient, with no gateway to start.
func FuzzReadMessage(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":"a","method":"initialize","params":{"capabilities":{"roots":{}},"clientInfo":{"name":"n"}}}`))
	f.Add([]byte(`{"id":1,"method":"tools/call","params":{"name":"t","requestState":"s","arguments":{"a":[1.5,"\u00e9"]},` +
		`"_meta":{"progressToken":7,"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}`))
	f.Add([]byte(`{"id":1,"error":{"code":1,"message":"no"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		id, _ := jsonrpc.IDAtEdges(data, data)
		written := [][]byte{jsonrpc.EncodeResponse(id, emptyObject, nil)}
		if m, refusal := readMessage(data); refusal != nil {
			written = append(written, m.refusedWith(refusal))
		} else if m.isRequest() {
			x := &exchange{message: m, client: &client{mark: func() string { return "mark" }}}
			written = append(written, data, m.ID, x.paramsForServer(), m.introduction().capabilities)
		}
		for _, each := range written {
			if !json.Valid(each) {
				t.Errorf("%q gave %q", data, each)
			}
		}
	})
}
