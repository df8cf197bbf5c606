package redact

// InEntry returns every secret of a config.Server. Package config sets it: the list belongs beside the
// fields, but is no part of the public API, and this package cannot import the type.
var InEntry func(entry any) []string
