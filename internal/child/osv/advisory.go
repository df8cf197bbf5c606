package osv

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// An advisory is the part of an OSV record that the check reads.
type advisory struct {
	ID        string     `json:"id"`
	Aliases   []string   `json:"aliases"`
	Withdrawn string     `json:"withdrawn"`
	Affected  []affected `json:"affected"`
}

type affected struct {
	Versions []string       `json:"versions"`
	Ranges   []versionRange `json:"ranges"`
}

type versionRange struct {
	Events []struct {
		Introduced   string `json:"introduced"`
		Fixed        string `json:"fixed"`
		LastAffected string `json:"last_affected"`
	} `json:"events"`
}

// malwareID returns the id under which the advisory calls this version malware, or "".
func (a advisory) malwareID(version string) string {
	if a.Withdrawn != "" || a.spares(version) {
		return ""
	}
	for _, id := range append([]string{a.ID}, a.Aliases...) {
		if strings.HasPrefix(id, "MAL-") {
			return id
		}
	}
	return ""
}

// spares reports whether the advisory proves that version is not affected. Any doubt counts against
// it: a version that is unknown or is not plain numbers, or an advisory that names none.
func (a advisory) spares(version string) bool {
	v, isPlain := parseRelease(version)
	if !isPlain || len(a.Affected) == 0 {
		return false
	}
	return !slices.ContainsFunc(a.Affected, v.mayBeIn)
}

// A release is a version's numbers without the zeros at their end, since 1.0 and 1.0.0 are the same.
type release []uint64

func parseRelease(version string) (release, bool) {
	var numbers release
	for part := range strings.SplitSeq(version, ".") {
		number, err := strconv.ParseUint(part, 10, 64)
		if err != nil {
			return nil, false
		}
		numbers = append(numbers, number)
	}
	for len(numbers) > 0 && numbers[len(numbers)-1] == 0 {
		numbers = numbers[:len(numbers)-1]
	}
	return numbers, true
}

func (v release) mayBeIn(a affected) bool {
	namesNone := len(a.Versions) == 0 && len(a.Ranges) == 0
	return namesNone || slices.ContainsFunc(a.Versions, v.mayBe) || slices.ContainsFunc(a.Ranges, v.mayBeWithin)
}

// mayBe takes 1.0.0-beta or 1.0.0+build for a possible spelling of 1.0.0.
func (v release) mayBe(version string) bool {
	suffix := strings.TrimLeft(version, "0123456789.")
	other, isPlain := parseRelease(strings.TrimRight(strings.TrimSuffix(version, suffix), "."))
	return !isPlain || slices.Equal(v, other)
}

// mayBeWithin reports whether more spans of the range have begun by v than have ended. It counts, since
// events need not be in order.
func (v release) mayBeWithin(r versionRange) bool {
	begun, ended := 0, 0
	for _, event := range r.Events {
		at, isPlain := parseRelease(cmp.Or(event.Introduced, event.Fixed, event.LastAffected))
		if !isPlain {
			return true
		}
		switch order := slices.Compare(v, at); {
		case event.Introduced != "" && order >= 0:
			begun++
		case event.Fixed != "" && order >= 0, event.LastAffected != "" && order > 0:
			ended++
		}
	}
	return len(r.Events) == 0 || begun > ended
}
