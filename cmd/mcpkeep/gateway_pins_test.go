//go:build unix

package main

import (
	"strings"
	"testing"
)

func TestAGatewayWarnsOfAWithheldTool(t *testing.T) {
	u := pinnedUser(t)
	u.describeEcho("Second.")
	_, errs := u.feed(greeting+listTools, 0, "serve")
	contains(t, errs, "s: tools are withheld until they are accepted", "echo")
}

func TestAcceptShowsAToolThatOnlyAnEditorIsOffered(t *testing.T) {
	u := newUser(t)
	u.write("server.sh", `tools='{"name":"plain","inputSchema":{"type":"object"}}'
while read -r line; do
	id=${line#*'"id":'}; id=${id%%[,\}]*}
	case $line in
	*'"initialize"'*)
		case $line in *'"roots"'*) tools=$tools',{"name":"roots","inputSchema":{"type":"object"}}';; esac
		result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
	*'"tools/list"'*) result='{"tools":['$tools']}';;
	*) continue;;
	esac
	echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done`)
	u.configure("s: {command: sh, args: [server.sh], protocol: legacy, tools: {pin: true}}")
	u.run(0, "tools")
	editor := strings.Replace(greeting, `"capabilities":{}`, `"capabilities":{"roots":{}}`, 1) + listTools
	out, _ := u.feed(editor, 0, "serve")
	lacks(t, out, "s__roots")

	out, _ = u.feed("y\n", 0, "accept")
	contains(t, out, `tool "roots" has no pin`)
	out, _ = u.feed(editor, 0, "serve")
	contains(t, out, "s__roots")
}
