// Command agent answers a prompt with Claude and the tools of a config file's MCP servers.
//
//	export ANTHROPIC_API_KEY=...
//	go run . -c mcpkeep.yaml "Which files are in my notes folder?"
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "agent:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	path := flag.String("c", "mcpkeep.yaml", "config `file`")
	model := flag.String("model", anthropic.ModelClaudeSonnet5_5, "the model's `name`")
	flag.Parse()
	if flag.NArg() == 0 {
		return errors.New("usage: agent [-c FILE] [-model NAME] PROMPT")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	cfg, err := config.Load(*path)
	if err != nil {
		return err
	}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Logger: slog.Default(), Approve: askPerson()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sup.Close(context.Background())) }()

	// A slow server does not hold up the first turn for long: its tools join a later one.
	starting, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := sup.WaitReady(starting); err != nil {
		slog.Warn("starting without some servers", "error", err)
	}

	a := agent{claude: anthropic.NewClient(), model: *model, sup: sup}
	answer, err := a.answer(ctx, strings.Join(flag.Args(), " "))
	fmt.Println(answer)
	return err
}

// askPerson is used only for servers with `trust: untrusted`.
func askPerson() func(context.Context, mcpkeep.Approval) error {
	var turn sync.Mutex
	lines := make(chan string)
	go func() {
		defer close(lines)
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- input.Text()
		}
	}()
	return func(ctx context.Context, request mcpkeep.Approval) error {
		turn.Lock()
		defer turn.Unlock()
		fmt.Fprintf(os.Stderr, "Run %q on %q with %q? [y/N] ", request.Tool, request.Server, request.Arguments)
		select {
		case line := <-lines:
			if strings.TrimSpace(line) == "y" {
				return nil
			}
			return errors.New("the user said no")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
