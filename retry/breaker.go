package retry

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

// Verdict is what one call says about a server's health.
type Verdict int

// The verdicts.
const (
	Inconclusive Verdict = iota // the caller gave up first; counts neither way
	Answered                    // the server answered, even with an error
	Failed                      // a timeout, a 5xx or a transport failure
)

var (
	errInconclusive = errors.New("inconclusive")
	errFailed       = errors.New("failed")
)

// Breaker refuses calls to a server that keeps failing them. It is safe for concurrent use.
// A nil *Breaker allows everything.
type Breaker struct {
	engine *gobreaker.TwoStepCircuitBreaker[struct{}]
	trial  atomic.Pointer[time.Time]
}

// NewBreaker returns a closed breaker. After that many failures in a row it is open for cooldown,
// and then one trial call decides.
func NewBreaker(failures int, cooldown time.Duration) *Breaker {
	b := &Breaker{}
	b.engine = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     cooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int64(c.ConsecutiveFailures) >= int64(failures) },
		IsExcluded:  func(err error) bool { return errors.Is(err, errInconclusive) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				b.trial.Store(new(time.Now().Add(cooldown)))
			case gobreaker.StateClosed:
				b.trial.Store(nil)
			case gobreaker.StateHalfOpen:
			}
		},
	})
	return b
}

// Permit is leave to make one call.
type Permit struct{ done func(error) }

// Allow asks leave for one call. The caller must report on a permit exactly once: an unfinished
// trial blocks every other call.
func (b *Breaker) Allow() (Permit, bool) {
	if b == nil {
		return Permit{}, true
	}
	done, err := b.engine.Allow()
	return Permit{done}, err == nil
}

// Report says how the call went.
func (p Permit) Report(v Verdict) {
	switch {
	case p.done == nil:
	case v == Answered:
		p.done(nil)
	case v == Failed:
		p.done(errFailed)
	default:
		p.done(errInconclusive)
	}
}

// OpenUntil returns the time after which a trial call is allowed, or the zero time if the breaker is closed.
func (b *Breaker) OpenUntil() time.Time {
	if b != nil {
		if trial := b.trial.Load(); trial != nil {
			return *trial
		}
	}
	return time.Time{}
}
