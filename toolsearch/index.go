// Package toolsearch finds tools by the words of a query, so that a model need not be sent every definition.
// It uses no model and no service.
//
// Build an [Index] of the tools, and either call [Index.Search] yourself, or offer the model [Tool] and
// answer its calls with [Index.Answer]. What is found is then called by its own name, so filters, pins and
// approval see the real tool.
package toolsearch

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep"
)

// The ranking is BM25F.
const (
	saturation = 2.0 // k1
	lengthBias = 0.5 // b
	// A word of the query counts once in each tool: as itself, or for less as a synonym or by its beginning.
	synonymShare, beginningShare = 0.7, 0.6
	// serverShare of a server's best score goes to its other matches, since one tool often leaves unsaid
	// what its server is about.
	serverShare = 0.15
)

// Limits on what is read of one field of a tool, and of a query.
const (
	maxFieldBytes = 8 << 10
	maxQueryBytes = 2 << 10
)

// Index is a set of tools, ready to be searched. It is immutable, and safe for concurrent use.
// Build another when [mcpkeep.Supervisor.ToolsVersion] grows.
type Index struct {
	tools    []mcpkeep.Tool
	postings map[string][]posting // by term
	servers  []int32              // for each tool, the first tool of its server
	byName   map[string][]int32   // by each name that a tool goes by
}

// A posting is what one term adds to one tool's score.
type posting struct {
	tool  int32
	score float32
}

// New indexes tools. Give it only those that the caller may see.
func New(tools []mcpkeep.Tool) *Index {
	x := &Index{tools: slices.Clone(tools), postings: map[string][]posting{}, byName: map[string][]int32{}}
	terms := make([][len(weights)][]string, len(tools))
	var total, count [len(weights)]float32
	firstOf := map[string]int32{}
	for i, tool := range tools {
		if _, known := firstOf[tool.Server]; !known {
			firstOf[tool.Server] = int32(i)
		}
		x.servers = append(x.servers, firstOf[tool.Server])
		for field, text := range fieldsOf(tool) {
			terms[i][field] = termsOf(text[:min(len(text), maxFieldBytes)])
			if field != nameField && field != serverField { // elsewhere a number is an example, or a limit
				terms[i][field] = slices.DeleteFunc(terms[i][field], isNumber)
			}
			total[field] += float32(len(terms[i][field]))
			count[field] += float32(min(len(terms[i][field]), 1))
		}
		for _, name := range []string{tool.Name, tool.RemoteName} {
			x.byName[name] = append(x.byName[name], int32(i))
		}
	}
	for i := range tools {
		for field, words := range terms[i] {
			relativeLength := float32(len(words)) * count[field] / total[field]
			weight := weights[field] / (1 - lengthBias + lengthBias*relativeLength)
			for _, term := range words {
				x.count(term, int32(i), weight)
				if beginning := beginningOf(term); beginning != "" {
					x.count(beginning, int32(i), weight)
				}
			}
		}
	}
	x.scoreCounts()
	return x
}

// count adds to a term's weighted frequency in a tool, which a posting holds until scoreCounts.
func (x *Index) count(term string, tool int32, weight float32) {
	list := x.postings[term]
	if last := len(list) - 1; last >= 0 && list[last].tool == tool {
		list[last].score += weight
		return
	}
	x.postings[term] = append(list, posting{tool, weight})
}

func (x *Index) scoreCounts() {
	for _, list := range x.postings {
		having, lacking := float64(len(list)), float64(len(x.tools)-len(list))
		rarity := float32(math.Log(1 + (lacking+0.5)/(having+0.5)))
		for i, p := range list {
			list[i].score = rarity * p.score / (saturation + p.score)
		}
	}
}

// Search returns up to limit tools that match a word of query, the best first. A query that is exactly a
// tool's name finds that tool first. Equals keep the order that they were given in.
func (x *Index) Search(query string, limit int) []mcpkeep.Tool {
	query = strings.TrimSpace(query[:min(len(query), maxQueryBytes)])
	if query == "" || limit <= 0 {
		return nil
	}
	scores := x.score(termsOf(query))
	x.favorServers(scores)
	for _, tool := range x.byName[query] {
		scores[tool] = math.MaxFloat32
	}
	var found []mcpkeep.Tool
	for _, i := range best(scores, limit) {
		found = append(found, x.tools[i])
	}
	return found
}

// score returns each tool's score for the terms of a query.
func (x *Index) score(terms []string) []float32 {
	scores, forTerm := make([]float32, len(x.tools)), make([]float32, len(x.tools))
	match := func(term string, share float32) {
		for _, p := range x.postings[term] {
			forTerm[p.tool] = max(forTerm[p.tool], share*p.score)
		}
	}
	repeats := map[string]float32{}
	for _, term := range terms {
		repeats[term]++
	}
	for _, term := range slices.Sorted(maps.Keys(repeats)) { // the order of a sum could decide a tie
		match(term, 1)
		match(beginningOf(term), beginningShare)
		for _, synonym := range synonyms[term] {
			match(synonym, synonymShare)
		}
		stress := 2 * repeats[term] / (1 + repeats[term])
		for i, score := range forTerm {
			scores[i] += stress * score
		}
		clear(forTerm)
	}
	return scores
}

func (x *Index) favorServers(scores []float32) {
	highest := make([]float32, len(scores))
	for i, server := range x.servers {
		highest[server] = max(highest[server], scores[i])
	}
	for i, server := range x.servers {
		if scores[i] > 0 {
			scores[i] += serverShare * highest[server]
		}
	}
}

// best returns the indexes of the highest scores above zero, in order.
func best(scores []float32, limit int) (top []int) {
	for i, score := range scores {
		if score == 0 || len(top) == limit && score <= scores[top[limit-1]] {
			continue
		}
		at, _ := slices.BinarySearchFunc(top, score, func(other int, score float32) int {
			if scores[other] >= score {
				return -1
			}
			return 1
		})
		top = slices.Insert(top[:min(len(top), limit-1)], at, i)
	}
	return top
}
