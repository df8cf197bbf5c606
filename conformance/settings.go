package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A setting is a key=value word. One list of them serves both the reader and the writer.
type setting struct {
	key   string
	get   func() string
	parse func(string) error
}

func givenSettings(t *Trace) []setting {
	p := &t.Policy
	return []setting{
		count("first_retries", &p.FirstRetries), count("retries", &p.Retries),
		duration("delay", &p.Delay), duration("max_delay", &p.MaxDelay),
		duration("probe_delay", &p.ProbeDelay), duration("max_probe_delay", &p.MaxProbeDelay),
		duration("min_redial", &p.MinRedial), duration("auth_grace", &p.AuthGrace),
		duration("keepalive", &t.Timers.Keepalive),
		duration("idle", &t.Timers.Idle), duration("lifetime", &t.Timers.Lifetime),
	}
}

func checkpointSettings(c *Checkpoint) []setting {
	return []setting{
		flag("connected", &c.Ledger.Connected), count("spent", &c.Ledger.Spent), flag("empty", &c.Ledger.Empty),
		count("probes", &c.Ledger.Probes), flag("grace_spent", &c.GraceSpent), duration("redial_in", &c.RedialIn),
	}
}

func inputSettings(in *Input) []setting {
	cause := setting{"cause", func() string { return in.Cause }, func(text string) error {
		if text == "" || strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			return errors.New("a cause code has only a-z, 0-9 and _")
		}
		in.Cause = text
		return nil
	}}
	return []setting{duration("retry_after", &in.RetryAfter), cause}
}

func duration(key string, target *time.Duration) setting {
	return setting{key, func() string { return formatDuration(*target) }, func(text string) (err error) {
		*target, err = parseDuration(text)
		return err
	}}
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a time such as 90s or 1.5h", text)
	}
	return d, nil
}

func count(key string, target *int) setting {
	return setting{key, func() string { return strconv.Itoa(*target) }, func(text string) (err error) {
		if *target, err = strconv.Atoi(text); err != nil || *target < 0 {
			return fmt.Errorf("%q is not a count", text)
		}
		return nil
	}}
}

func flag(key string, target *bool) setting {
	return setting{key, func() string { return strconv.FormatBool(*target) }, func(text string) (err error) {
		if *target, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("%q is not true or false", text)
		}
		return nil
	}}
}

// changed writes the settings that differ from their defaults.
func changed(settings, defaults []setting) (words []string) {
	for i, s := range settings {
		if value := s.get(); value != defaults[i].get() {
			words = append(words, s.key+"="+value)
		}
	}
	return words
}

func assign(settings []setting, words ...string) error {
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		i := slices.IndexFunc(settings, func(s setting) bool { return s.key == key })
		if i < 0 {
			return fmt.Errorf("unknown setting %q", key)
		}
		if err := settings[i].parse(value); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}
