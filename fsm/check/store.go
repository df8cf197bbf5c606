package check

import (
	"errors"
	"fmt"
	"hash/maphash"
	"reflect"
	"slices"
)

// ErrTooLarge is wrapped by the error for a model that has more than 4,194,304 configurations, or whose
// configurations and moves take more than 512 MiB. Nothing is then proved.
var ErrTooLarge = errors.New("the model is too large")

var maxConfigurations, maxGraphBytes = 1 << 22, 512 << 20

// A store numbers configurations in the order in which they are found. It keeps each one once, in flat
// slices, where a Go map would keep a second copy as its key.
type store[W comparable] struct {
	width    int
	controls []uint16
	worlds   []W
	seed     maphash.Seed
	// index is a hash table with linear probing, and at most half full.
	index []slot
}

type slot struct {
	hash  uint32
	entry uint32 // a configuration's number plus one, or zero
}

func newStore[W comparable](width int) *store[W] {
	return &store[W]{width: width, seed: maphash.MakeSeed(), index: make([]slot, 256)}
}

func (s *store[W]) len() int { return len(s.worlds) }

func (s *store[W]) control(number int) control { return s.controls[number*s.width:][:s.width:s.width] }

func (s *store[W]) bytes() int {
	return s.len()*(int(reflect.TypeFor[W]().Size())+2*s.width) + 8*len(s.index)
}

// find returns a configuration's number, or -1 and the hash to add it with.
func (s *store[W]) find(at control, world W) (number int, hash uint32) {
	wide := maphash.Comparable(s.seed, world)
	for _, part := range at {
		wide = (wide ^ wide>>32 ^ uint64(part)) * 0x9e3779b97f4a7c15
	}
	hash = uint32(wide >> 32)
	mask := uint32(len(s.index) - 1)
	for i := hash & mask; s.index[i].entry != 0; i = (i + 1) & mask {
		number := int(s.index[i].entry - 1)
		if s.index[i].hash == hash && s.worlds[number] == world && slices.Equal(s.control(number), at) {
			return number, hash
		}
	}
	return -1, hash
}

func (s *store[W]) add(at control, world W, hash uint32) {
	s.controls, s.worlds = append(s.controls, at...), append(s.worlds, world)
	if old := s.index; 2*s.len() > len(old) {
		s.index = make([]slot, 2*len(old))
		for _, each := range old {
			if each.entry != 0 {
				s.place(each)
			}
		}
	}
	s.place(slot{hash, uint32(s.len())})
}

func (s *store[W]) place(each slot) {
	mask := uint32(len(s.index) - 1)
	i := each.hash & mask
	for s.index[i].entry != 0 {
		i = (i + 1) & mask
	}
	s.index[i] = each
}

// busiestField names the world's field that has the most values in a sample, as a counter with no cap would.
func (s *store[W]) busiestField() string {
	const sample = 1000
	kind := reflect.TypeFor[W]()
	if kind.Kind() != reflect.Struct {
		return ""
	}
	busiest, most := "", 1
	for field := range kind.NumField() {
		values := map[string]bool{}
		for number := 0; number < s.len(); number += max(s.len()/sample, 1) {
			values[fmt.Sprintf("%#v", reflect.ValueOf(s.worlds[number]).Field(field))] = true
		}
		if len(values) > most {
			busiest, most = kind.Field(field).Name, len(values)
		}
	}
	return busiest
}
