package retry_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/retry"
)

func drain(b *retry.Budget) (seconds []float64) {
	for delay, ok := b.Charge(); ok; delay, ok = b.Charge() {
		seconds = append(seconds, delay.Nominal.Seconds())
	}
	return seconds
}

func TestBudgetLadder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := retry.NewBudget(retry.DefaultPolicy(), retry.Ledger{})
		time.Sleep(time.Hour) // past backoff's own time limit
		if got := drain(b); !slices.Equal(got, []float64{1, 2, 4}) {
			t.Errorf("before any connection: %v", got)
		}
		b.MarkConnected()
		if got := drain(b); got != nil {
			t.Errorf("a handshake refilled an empty budget: %v", got)
		}
		b.Refill()
		b.Charge()
		if got := drain(retry.NewBudget(retry.DefaultPolicy(), b.Ledger())); !slices.Equal(got, []float64{2, 4, 8, 16}) {
			t.Errorf("resumed from a ledger: %v", got)
		}
	})
}

func TestJitterSpreadsWithinItsBoundsAndTheCap(t *testing.T) {
	b := retry.NewBudget(retry.DefaultPolicy(), retry.Ledger{})
	seen := map[time.Duration]bool{}
	for range 500 {
		d := b.NextProbe()
		if d.Jittered < d.Nominal*8/10 || d.Jittered > min(d.Nominal*12/10, 5*time.Minute) {
			t.Fatalf("%+v", d)
		}
		seen[d.Jittered] = true
	}
	if len(seen) < 450 {
		t.Errorf("only %d distinct delays", len(seen))
	}
}

func TestBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := retry.NewBreaker(3, time.Minute)
		call := func(v retry.Verdict, want bool) {
			t.Helper()
			permit, ok := b.Allow()
			if ok != want {
				t.Fatalf("allowed = %v", ok)
			}
			permit.Report(v)
		}
		for _, v := range []retry.Verdict{retry.Failed, retry.Failed, retry.Answered, retry.Failed, retry.Inconclusive, retry.Failed, retry.Failed} {
			call(v, true)
		}
		call(retry.Answered, false)
		time.Sleep(time.Until(b.OpenUntil()) + 1)
		trial, _ := b.Allow()
		call(retry.Answered, false)
		trial.Report(retry.Inconclusive)
		if b.OpenUntil().IsZero() {
			t.Fatal("a cancelled trial closed the breaker")
		}
		call(retry.Answered, true)
		if !b.OpenUntil().IsZero() {
			t.Fatal("an answered trial left it open")
		}
	})
}
