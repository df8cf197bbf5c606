package conformance

// The tests drive the whole supervisor, which imports this package, so they are outside it.

type (
	KitStep  = kitStep
	KitTrace = kitTrace
)

var (
	ToKit      = toKit
	AsKitTrace = asKitTrace
)
