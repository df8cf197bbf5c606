package homedir

import "testing"

func TestExpand(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	for path, want := range map[string]string{"~": home, "~/bin": home + "/bin", "~ada/bin": "~ada/bin", "a/~": "a/~", "": ""} {
		if got := Expand(path); got != want {
			t.Errorf("%q gave %q, want %q", path, got, want)
		}
	}
}
