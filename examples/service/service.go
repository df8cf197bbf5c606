package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/render"
)

const (
	maxArgumentBytes = 1 << 20
	// listWait is how long a slow server may hold up a list of tools, and saveWait the database a result.
	listWait = 10 * time.Second
	saveWait = 5 * time.Second
)

// A service keeps nothing about users or chats, so any replica can take any request.
type service struct {
	sup         *mcpkeep.Supervisor
	db          store
	callbackURL string
}

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if s.sup.Ready() != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mux.Handle("GET /login/{server}", forUser(s.login))
	mux.Handle("GET /callback", forUser(s.callback))
	mux.Handle("DELETE /login/{server}", forUser(s.logout))
	mux.Handle("GET /chats/{chat}/tools", forUser(s.tools))
	mux.Handle("POST /chats/{chat}/tools/{tool}", forUser(s.call))
	mux.Handle("DELETE /chats/{chat}", forUser(s.end))
	return http.NewCrossOriginProtection().Handler(mux)
}

// forUser handles a request of somebody who is signed in to the service.
type forUser func(http.ResponseWriter, *http.Request, *mcpkeep.Conversation) error

func (handle forUser) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	chat := &mcpkeep.Conversation{User: r.Header.Get("X-User"), Key: r.PathValue("chat")}
	if chat.User == "" {
		http.Error(w, "the request has no X-User header", http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	err := handle(w, r, chat)
	if failure, ok := errors.AsType[*mcpkeep.Error](err); ok { // its text holds no secret
		http.Error(w, failure.Error(), http.StatusBadRequest)
	} else if err != nil {
		slog.Error("a request failed", "route", r.Pattern, "error", err)
		http.Error(w, "the request failed; see the service's log", http.StatusInternalServerError)
	}
}

func (s *service) login(w http.ResponseWriter, r *http.Request, chat *mcpkeep.Conversation) error {
	authURL, err := s.sup.BeginLogin(r.Context(), r.PathValue("server"), chat.User, s.callbackURL)
	if err == nil {
		http.Redirect(w, r, authURL, http.StatusFound)
	}
	return err
}

func (s *service) callback(w http.ResponseWriter, r *http.Request, chat *mcpkeep.Conversation) error {
	server, err := s.sup.FinishLogin(r.Context(), chat.User, r.URL.Query())
	if err == nil {
		fmt.Fprintf(w, "You are logged in to %s.\n", server)
	}
	return err
}

func (s *service) logout(_ http.ResponseWriter, r *http.Request, chat *mcpkeep.Conversation) error {
	return s.sup.LogoutUser(r.Context(), r.PathValue("server"), chat.User)
}

// tools gives what to offer the chat's model, and why any server is missing from that.
func (s *service) tools(w http.ResponseWriter, r *http.Request, chat *mcpkeep.Conversation) error {
	ctx, cancel := context.WithTimeout(r.Context(), listWait)
	defer cancel()
	var answer struct {
		Tools   []mcpkeep.Tool `json:"tools"`
		Missing string         `json:"missing,omitempty"`
	}
	if err := s.sup.WaitReadyFor(ctx, chat); err != nil {
		answer.Missing = err.Error()
	}
	answer.Tools = s.sup.ToolsFor(chat)
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(answer)
}

// call runs a tool that the model has chosen, and gives the text to hand back to it.
func (s *service) call(w http.ResponseWriter, r *http.Request, chat *mcpkeep.Conversation) error {
	arguments, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxArgumentBytes))
	if err != nil {
		http.Error(w, "the arguments: "+err.Error(), http.StatusBadRequest)
		return nil
	}
	if err := s.db.resume(r.Context(), chat); err != nil {
		return err
	}
	result, err := s.sup.Call(r.Context(), r.PathValue("tool"), json.RawMessage(arguments), mcpkeep.WithConversation(chat))
	if failure, ok := errors.AsType[*mcpkeep.Error](err); ok && errors.Is(err, mcpkeep.ErrLoginNeeded) {
		http.Error(w, "Log in at /login/"+failure.Server, http.StatusForbidden)
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), saveWait)
	defer cancel()
	if err := s.db.bookmark(ctx, chat); err != nil { // the call has run, so its result still goes out
		slog.Error("a chat's bookmark was not saved", "error", err)
	}
	text, _ := render.Renderer{}.Text(result, err)
	_, err = io.WriteString(w, text)
	return err
}

// end closes the chat's browser on this replica. One that it has left on another closes when it is idle.
func (s *service) end(_ http.ResponseWriter, r *http.Request, chat *mcpkeep.Conversation) error {
	return errors.Join(s.sup.EndConversation(r.Context(), chat), s.db.forget(r.Context(), chat))
}
