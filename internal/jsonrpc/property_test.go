package jsonrpc_test

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const limit = 1 << 16

// inPieces gives its text in reads of random sizes.
func inPieces(random mcptest.Random, text string) io.Reader {
	var pieces []io.Reader
	for text != "" {
		size := 1 + random.IntN(len(text))
		pieces, text = append(pieces, strings.NewReader(text[:size])), text[size:]
	}
	return io.MultiReader(pieces...)
}

// oddReply writes a reply with some of the deviations of an envelope.
func oddReply(random mcptest.Random, id int, result string) string {
	members := []string{
		`"jsonrpc":"2.0"`, `"result":` + result, fmt.Sprintf(random.Pick(`"id":%d`, `"id":"%d"`, `"id" : %d.0`), id),
		random.Pick(`"error":null`, `"method":""`, `"extra":`+random.Value(2)),
	}
	random.Shuffle(len(members), reflect.Swapper(members))
	return "{" + strings.Join(members, ",") + "}"
}

func TestARandomReplyIsFoundWhateverSurroundsIt(t *testing.T) {
	random := mcptest.NewRandom(1, "id", "jsonrpc", "result", "error")
	for id := 1; id <= 2000; id++ {
		result := random.Value(3)
		line := fmt.Sprintf(random.Pick("%s", "[%s]", "\x1b[2K%s\r", "[info] %s", "%s done"), oddReply(random, id, result))
		var got []string
		jsonrpc.Decode([]byte(line), func(m jsonrpc.Message) { got = append(got, fmt.Sprint(m.Number, " ", string(m.Result))) })
		if !slices.Equal(got, []string{fmt.Sprint(id, " ", result)}) {
			t.Fatalf("%s gave %q", line, got)
		}
	}
}

// resultsIn reads a stream to its end, and counts its noise.
func resultsIn(t *testing.T, source io.Reader) (results []string, noise int) {
	receive := func(m jsonrpc.Message) { results = append(results, string(m.Result)) }
	stream := jsonrpc.NewStream(source, limit, receive, func() { noise++ })
	var err error
	for err == nil {
		err = stream.ReadLine()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return results, noise
}

func TestRandomFramingLosesNoReply(t *testing.T) {
	random := mcptest.NewRandom(2)
	for range 500 {
		var stream string
		var want []string
		for range 1 + random.IntN(6) {
			result := random.Value(2)
			want = append(want, result)
			reply := oddReply(random, 1, result)
			indented := "{\n  " + reply[1:len(reply)-1] + "\n}"
			stream += random.Pick("", "\n", "a banner\n", "{\n", "{\n  \"log\": 1\n}\n", "Content-Length: 9\n")
			stream += random.Pick(
				reply+"\n", reply+"\r\n", indented+"\n",
				fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(reply), reply),
				fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len([]rune(reply)), reply),
				fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(indented), indented),
			)
		}
		if got, _ := resultsIn(t, inPieces(random, stream)); !slices.Equal(got, want) {
			t.Fatalf("%q gave %q, want %q", stream, got, want)
		}
	}
}

// FuzzReadStream checks that it does not matter how the reads fall, and that no output hides a later line.
func FuzzReadStream(f *testing.F) {
	const reply = `{"jsonrpc":"2.0","id":1,"result":"last"}`
	f.Add("Content-Length: 40\r\n\r\n" + reply + "{\n  \"jsonrpc\":\"2.0\",\"id\":1,\"result\":1\n}\nlog " + reply)
	f.Add("Content-Length: 3\n\n{\n}")
	f.Fuzz(func(t *testing.T, output string) {
		stream := output[:min(len(output), limit)] + "\n" + reply + "\n"
		whole, noise := resultsIn(t, strings.NewReader(stream))
		bytewise, bytewiseNoise := resultsIn(t, iotest.OneByteReader(strings.NewReader(stream)))
		endsWell := len(whole) > 0 && whole[len(whole)-1] == `"last"`
		if !endsWell || !slices.Equal(whole, bytewise) || noise != bytewiseNoise {
			t.Fatalf("got %q and %d of noise; a byte at a time, %q and %d", whole, noise, bytewise, bytewiseNoise)
		}
	})
}

func TestRandomEventsAreReadBack(t *testing.T) {
	random := mcptest.NewRandom(3)
	for range 500 {
		var stream string
		var want []jsonrpc.Event
		end := random.Pick("\n", "\r\n", "\r")
		for range random.IntN(5) {
			event := jsonrpc.Event{Name: random.Pick("message", "ping"), ID: random.Pick("", "1 2"), Data: []byte(random.Text())}
			event.HasID = true
			want = append(want, event)
			stream += random.Pick("", end, ": a comment"+end) + random.Pick("event:", "event: ") + event.Name + end
			for line := range strings.SplitSeq(string(event.Data), "\n") {
				stream += "data: " + line + end + random.Pick("", "unknown: field"+end)
			}
			stream += "id: " + event.ID + end + end
		}
		var got []jsonrpc.Event
		reader := jsonrpc.NewEventReader(inPieces(random, stream), limit, &jsonrpc.SizeHint{})
		for event, err := reader.Next(); err == nil; event, err = reader.Next() {
			got = append(got, event)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%q gave %+v, want %+v", stream, got, want)
		}
	}
}

func TestEachDeviationHasAPhraseOfItsOwn(t *testing.T) {
	phrases := (^jsonrpc.Deviations(0)).Describe()
	distinct := slices.Compact(slices.Sorted(slices.Values(phrases)))
	if len(distinct) != len(phrases) || distinct[0] == "" {
		t.Errorf("got %q", phrases)
	}
}
