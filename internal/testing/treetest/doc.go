// Package treetest has only tests, which hold the whole tree to its rules: who may import whom, and
// that the manual's code, links and lists are true.
package treetest
