// Package retry holds the two limits on a failing server: a [Budget] that governs dials, on
// cenkalti/backoff, and a [Breaker] that governs calls, on sony/gobreaker. Neither ever sleeps.
package retry

import (
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Policy holds a budget's numbers. Every field is taken as it is, zero included: start from [DefaultPolicy].
type Policy struct {
	// FirstRetries are allowed until a dial has succeeded once, and Retries from then on.
	FirstRetries, Retries int
	// Delay comes before the first retry, and doubles up to MaxDelay.
	Delay, MaxDelay time.Duration
	// ProbeDelay comes before the first probe, and doubles up to MaxProbeDelay.
	ProbeDelay, MaxProbeDelay time.Duration
	// Jitter is the share, from 0 to 1, by which a delay may differ either way. The caps still hold.
	Jitter float64
}

// DefaultPolicy returns the numbers that mcpkeep uses unless a server's config changes them.
func DefaultPolicy() Policy {
	return Policy{
		FirstRetries: 3, Retries: 5,
		Delay: time.Second, MaxDelay: time.Minute,
		ProbeDelay: 30 * time.Second, MaxProbeDelay: 5 * time.Minute,
		Jitter: 0.2,
	}
}

// Delay is one rung of a ladder.
type Delay struct {
	// Nominal is the same in every run. Jittered is the time to wait.
	Nominal, Jittered time.Duration
}

// Ledger is all that a budget remembers. The zero Ledger is a new, full budget.
type Ledger struct {
	// Spent counts retries since the last refill.
	Spent int
	// Probes counts probes since the last refill, until their delay reaches its cap.
	Probes int
	// Empty is set from exhaustion until the next refill.
	Empty bool
	// Connected is set once a dial has succeeded.
	Connected bool
}

// Budget counts retries, and paces them and the probes that follow. It is not safe for concurrent use.
type Budget struct {
	policy          Policy
	ledger          Ledger
	retries, probes *backoff.ExponentialBackOff
}

// NewBudget returns a budget that carries on from ledger.
func NewBudget(policy Policy, ledger Ledger) *Budget {
	return &Budget{
		policy: policy, ledger: ledger,
		retries: ladder(policy.Delay, policy.MaxDelay, ledger.Spent),
		probes:  ladder(policy.ProbeDelay, policy.MaxProbeDelay, ledger.Probes),
	}
}

func ladder(first, limit time.Duration, climbed int) *backoff.ExponentialBackOff {
	// backoff would stop after 15 minutes, and its own jitter overshoots the cap.
	b := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(first, limit)), backoff.WithMaxInterval(limit), backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	const doublingsToAnyCap = 64
	for range min(climbed, doublingsToAnyCap) {
		b.NextBackOff()
	}
	return b
}

// Ledger returns what the budget remembers now.
func (b *Budget) Ledger() Ledger { return b.ledger }

// Charge takes one retry and returns the delay before it. If none is left it reports false, and the
// budget stays empty until Refill.
func (b *Budget) Charge() (Delay, bool) {
	allowed := b.policy.FirstRetries
	if b.ledger.Connected {
		allowed = b.policy.Retries
	}
	if b.ledger.Empty || b.ledger.Spent >= allowed {
		b.Exhaust()
		return Delay{}, false
	}
	b.ledger.Spent++
	return b.jitter(b.retries.NextBackOff(), b.policy.MaxDelay), true
}

// NextProbe returns the delay before the next probe.
func (b *Budget) NextProbe() Delay {
	nominal := b.probes.NextBackOff()
	if nominal < b.policy.MaxProbeDelay {
		b.ledger.Probes++
	}
	return b.jitter(nominal, b.policy.MaxProbeDelay)
}

// MarkConnected notes a successful dial, which raises the allowance but refills nothing.
func (b *Budget) MarkConnected() { b.ledger.Connected = true }

// Exhaust empties the budget until the next Refill.
func (b *Budget) Exhaust() { b.ledger.Empty = true }

// Refill fills the budget and resets both delays.
func (b *Budget) Refill() {
	b.ledger = Ledger{Connected: b.ledger.Connected}
	b.retries.Reset()
	b.probes.Reset()
}

func (b *Budget) jitter(nominal, limit time.Duration) Delay {
	// Drawing below the cap, rather than clamping to it, keeps servers at the cap from falling into step.
	spread := time.Duration(float64(nominal) * b.policy.Jitter)
	low, high := nominal-spread, min(nominal+spread, limit)
	return Delay{Nominal: nominal, Jittered: low + rand.N(max(high-low, 0)+1)}
}

// Doubled returns the delay that follows last, for something that is tried again with no budget: first after
// a zero, and then twice as long each time, up to limit.
func Doubled(last, first, limit time.Duration) time.Duration { return min(max(2*last, first), limit) }
