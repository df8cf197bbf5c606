package proc

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// marksPerHost is 10 to the power of the digits that catcherScript leaves open.
const marksPerHost = 1_000_000_000

// firstMark is random in all but its last nine digits, so one search finds the marks of all this host's trees.
// If the host is itself a supervised server, the hard limit keeps the outer tree's mark, and ours are
// smaller numbers beneath it.
var firstMark = sync.OnceValue(func() (limit unix.Rlimit) {
	const span = 1 << 60 / marksPerHost * marksPerHost
	_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, nil, &limit) // if this fails, so does marking
	limit.Cur = span + rand.Uint64N(span/marksPerHost)*marksPerHost
	if limit.Max == unix.RLIM_INFINITY {
		limit.Cur += span
	}
	return limit
})

var marksGiven atomic.Uint64

// nextMark returns the limit that marks a new tree.
func nextMark() unix.Rlimit {
	limit := firstMark()
	limit.Cur += marksGiven.Add(1) % marksPerHost
	if limit.Max == unix.RLIM_INFINITY {
		limit.Max = limit.Cur
	}
	return limit
}

// catcherScript ends every process whose mark begins with $1. Like the host, it believes markVariable only
// until a tree has settled. It spares the groups that have a watchdog of their own the SIGTERM, since many
// programs take a second one as an order to skip their clean-up.
// It does nothing if /proc is another namespace's.
const catcherScript = `prefix=$1 young=
while read -r news a b; do
	case $news in
	new) young="$young $a" ;;
	settled) case $young in *" $a"*) young=${young% $a*}${young#* $a} ;; esac ;;
	spare) eval "spared_$a=1 spared_$b=1" ;;
	forget) unset "spared_$a" "spared_$b" ;;
	esac
done
read -r self rest </proc/self/stat && [ "$self" = $$ ] || exit
marked() {
	{
		grep -ls "^Max file locks .* $prefix[0-9]\{9\} " /proc/[0-9]*/limits
		[ -z "$young" ] || grep -lsF "$(printf '` + markVariable + `=%s\n' $young)" /proc/[0-9]*/environ
	} | cut -d/ -f3 | sort -u
}
for pid in $(marked); do
	read -r stat <"/proc/$pid/stat" || continue
	set -- ${stat##*) }
	case $3 in '' | *[!0-9]*) ;; *) eval "[ -z \"\$spared_$3\" ]" || continue ;; esac
	kill -s TERM "$pid"; kill -s CONT "$pid"
done
sleep 1
kill -s KILL $(marked); kill -s KILL $(marked)`

// A strayCatcher is the one watchdog that ends the strays of all the host's trees. Finding them takes a search
// of /proc, so with a search for each tree the cost would grow with the square of their number.
// It runs while there are trees. mu guards the rest.
type strayCatcher struct {
	mu       sync.Mutex
	trees    int
	watchdog *watchdog
}

var catcher strayCatcher

// join announces a tree before its child starts. It replaces a watchdog that somebody has killed.
func (c *strayCatcher) join(shell string, mark uint64) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.watchdog.tell("new", mark) {
		c.watchdog.dismiss()
		prefix := strconv.FormatUint(mark/marksPerHost, 10)
		if c.watchdog, err = startWatchdog(watchdogCommand(shell, catcherScript, prefix)); err != nil {
			return err
		}
		c.watchdog.tell("new", mark)
	}
	c.trees++
	return nil
}

func (c *strayCatcher) tell(words ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog.tell(words...)
}

func (c *strayCatcher) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trees--; c.trees == 0 {
		c.watchdog.dismiss()
		c.watchdog = nil
	}
}
