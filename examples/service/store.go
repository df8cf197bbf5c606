package main

import (
	"context"
	"database/sql"
	"errors"

	_ "github.com/lib/pq" // the driver

	"github.com/mcpkeep/mcpkeep"
)

// The lock keeps replicas that start together from both making the tables.
const schema = `
	SELECT pg_advisory_xact_lock(0);
	CREATE TABLE IF NOT EXISTS tokens (key text PRIMARY KEY, record bytea NOT NULL);
	CREATE TABLE IF NOT EXISTS chats (owner text, key text, bookmark text NOT NULL, PRIMARY KEY (owner, key))`

// A store is all that the replicas share. It is a mcpkeep.TokenStore, and keeps each chat's bookmark.
type store struct{ *sql.DB }

func openStore(ctx context.Context, url string) (store, error) {
	db, err := sql.Open("postgres", url)
	if err != nil {
		return store{}, err
	}
	db.SetMaxOpenConns(4)
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return store{}, errors.Join(err, db.Close())
	}
	return store{db}, nil
}

func (s store) Load(ctx context.Context, key string) (record []byte, _ error) {
	err := s.QueryRowContext(ctx, `SELECT (SELECT record FROM tokens WHERE key = $1)`, key).Scan(&record)
	return record, err
}

func (s store) Save(ctx context.Context, key string, record []byte) error {
	_, err := s.ExecContext(ctx, `INSERT INTO tokens VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET record = $2`, key, record)
	return err
}

func (s store) Delete(ctx context.Context, key string) error {
	_, err := s.ExecContext(ctx, `DELETE FROM tokens WHERE key = $1`, key)
	return err
}

// Lock holds a transaction open, so PostgreSQL frees the lock if this replica dies. ctx bounds only the wait for it.
func (s store) Lock(ctx context.Context, key string) (unlock func(), _ error) {
	conn, err := s.Conn(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := conn.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	unlock = func() { _, _ = tx.Rollback(), conn.Close() } // a broken connection has freed it too
	if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, key); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (s store) resume(ctx context.Context, chat *mcpkeep.Conversation) error {
	var bookmark sql.NullString
	row := s.QueryRowContext(ctx, `SELECT (SELECT bookmark FROM chats WHERE owner = $1 AND key = $2)`, chat.User, chat.Key)
	if err := row.Scan(&bookmark); err != nil {
		return err
	}
	return chat.Resume(bookmark.String)
}

func (s store) bookmark(ctx context.Context, chat *mcpkeep.Conversation) error {
	_, err := s.ExecContext(ctx, `INSERT INTO chats VALUES ($1, $2, $3) ON CONFLICT (owner, key) DO UPDATE SET bookmark = $3`,
		chat.User, chat.Key, chat.Bookmark())
	return err
}

func (s store) forget(ctx context.Context, chat *mcpkeep.Conversation) error {
	_, err := s.ExecContext(ctx, `DELETE FROM chats WHERE owner = $1 AND key = $2`, chat.User, chat.Key)
	return err
}
