package keeptest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// A server freezes and then dies. The call that it never answered is not repeated.
func Example() {
	ctx := context.Background()
	server := keeptest.New(nil)
	server.AddTextTool("save", "saved")
	cfg := &config.Config{Servers: map[string]config.Server{"notes": {Transport: config.Custom}}}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Transport: server.Transport})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()
	if err := sup.WaitReady(ctx); err != nil {
		log.Print(err)
	}

	server.Hang()
	time.AfterFunc(time.Second, func() {
		server.Crash()
		server.Recover()
	})
	_, err = sup.Call(ctx, "mcp__notes__save", nil)
	fmt.Println("outcome unknown:", errors.Is(err, mcpkeep.ErrOutcomeUnknown))

	_, err = sup.Call(ctx, "mcp__notes__save", nil)
	fmt.Println("next call:", err)
	fmt.Println("times run:", server.Calls("save"))
	// Output:
	// outcome unknown: true
	// next call: <nil>
	// times run: 1
}
