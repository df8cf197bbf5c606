// Command service serves MCP tools to many users, from any number of replicas that share a PostgreSQL database.
// docs/guides/service.md explains it.
//
//	DATABASE_URL=postgres://... go run . -public https://service.example
//
// It takes each request's user from the header X-User, so it belongs behind a proxy that signs people in and sets that.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// drainLimit is how long the requests under way have to finish, after SIGTERM.
const drainLimit = 25 * time.Second

func main() {
	file := flag.String("config", "mcpkeep.yaml", "the servers")
	listen := flag.String("listen", "127.0.0.1:8080", "this replica's address")
	public := flag.String("public", "http://127.0.0.1:8080", "the address at which browsers reach any replica")
	flag.Parse()
	if err := run(*file, *listen, *public); err != nil {
		log.Fatal(err)
	}
}

func run(file, listen, public string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cfg, err := config.Load(file)
	if err != nil {
		return err
	}
	db, err := openStore(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return fmt.Errorf("the database at $DATABASE_URL: %w", err)
	}
	defer func() { _ = db.Close() }()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return err
	}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Tokens: db, Logger: slog.Default()})
	if err != nil {
		return err
	}
	s := &service{sup: sup, db: db, callbackURL: public + "/callback"}
	server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Printf("http://%s\n", listener.Addr())

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainLimit)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), sup.Shutdown(ctx))
}
