// Package fit makes what a server wrote valid for one client.
package fit
