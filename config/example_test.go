package config_test

import (
	"fmt"
	"log"

	"github.com/mcpkeep/mcpkeep/config"
)

// One bad entry leaves the others usable.
func ExampleLoader_Parse() {
	const file = `mcp_servers:
  files:
    command: mcp-files
    args: ["${ROOT}"]
    timout: 30
  tracker:
    url: https://mcp.example.com/mcp
    headers:
      Authorization: Bearer ${TRACKER_TOKEN}
`
	loader := config.Loader{Lookup: func(name string) (string, bool) { return "/srv", name == "ROOT" }}
	cfg, err := loader.Parse("mcpkeep.yaml", []byte(file))
	if err != nil {
		log.Fatal(err)
	}
	files := cfg.Servers["files"].WithDefaults()
	fmt.Println(files.Command, files.Args, files.Timeout)
	fmt.Println(cfg.Warnings[0])
	fmt.Println(cfg.Servers["tracker"].Err)
	// Output:
	// mcp-files [/srv] 5m0s
	// mcpkeep.yaml:5: server "files": timout: unknown key; did you mean "timeout"?
	// mcpkeep.yaml:9: server "tracker": headers.Authorization: variable TRACKER_TOKEN is not set
}
