package portable

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (c *converter) inline(ref string, depth int) object {
	target, base := c.resolve(ref)
	repeats := len(c.open) - len(slices.DeleteFunc(slices.Clone(c.open), func(open string) bool { return open == ref }))
	switch {
	case target == nil:
		c.note("a $ref that is not a pointer to a part of the schema accepts anything")
		return object{}
	case repeats >= maxRepeats:
		c.note("a recursive $ref is followed only " + strconv.Itoa(maxRepeats) + " levels deep")
		if kind, has := asObject(target)["type"]; has {
			return c.schema(object{"type": kind}, 0)
		}
		return object{}
	}
	c.open = append(c.open, ref)
	defer func() { c.open = c.open[:len(c.open)-1] }()
	defer c.rebase(base)()
	return c.schema(target, depth+1)
}

// resolve follows a JSON pointer within the schema, and never fetches anything. It returns the
// target, or nil, and what the target's own $refs are relative to.
func (c *converter) resolve(ref string) (target, base any) {
	pointer, err := url.PathUnescape(ref)
	if err != nil || pointer != "#" && !strings.HasPrefix(pointer, "#/") {
		return nil, nil
	}
	target, base = c.base, c.base
	for _, token := range strings.Split(pointer, "/")[1:] {
		token = pointerEscapes.Replace(token)
		list, _ := target.([]any)
		if i, err := strconv.Atoi(token); err == nil && i >= 0 && i < len(list) {
			target = list[i]
		} else {
			target = asObject(target)[token]
		}
		if hasID(asObject(target)) {
			base = target
		}
	}
	return target, base
}

// hasID reports whether s is a document of its own. An $id that is only a fragment is an anchor.
func hasID(s object) bool {
	id, _ := s["$id"].(string)
	return id != "" && id[0] != '#'
}

func (c *converter) rebase(base any) (restore func()) {
	outer := c.base
	c.base = base
	return func() { c.base = outer }
}
