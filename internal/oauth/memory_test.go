package oauth

import (
	"context"
	"testing"
)

func TestTheMemoryStoreKeepsNothingOfAKeyThatIsNotInUse(t *testing.T) {
	var store MemoryStore
	unlock, err := store.Lock(t.Context(), "ada")
	if err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := store.Lock(ended, "ada"); err == nil {
		t.Error("the lock was given twice")
	}
	_ = store.Save(t.Context(), "ada", []byte("token"))
	_ = store.Delete(t.Context(), "ada")
	unlock()
	if len(store.locks)+len(store.records) != 0 {
		t.Errorf("%d locks and %d records are left", len(store.locks), len(store.records))
	}
}
