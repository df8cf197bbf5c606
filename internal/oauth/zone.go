package oauth

import (
	"net/netip"
	"slices"
)

// A zone is who can reach an address.
type zone int

const (
	public zone = iota
	// private is this machine, a private network or a tailnet.
	private
	// reserved is where no issuer lives, and where a cloud tells a machine its credentials.
	reserved
)

var (
	sharedRange = netip.MustParsePrefix("100.64.0.0/10") // carriers and Tailscale
	nat64Range  = netip.MustParsePrefix("64:ff9b::/96")

	reservedRanges = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("100.100.100.200/32"), // Alibaba's and Amazon's metadata, inside private ranges
		netip.MustParsePrefix("fd00:ec2::/32"),
	}
)

func zoneOf(address netip.Addr) zone {
	address = address.Unmap().WithZone("")
	if nat64Range.Contains(address) {
		bytes := address.As16()
		address = netip.AddrFrom4([4]byte(bytes[12:]))
	}
	inReservedRange := slices.ContainsFunc(reservedRanges, func(p netip.Prefix) bool { return p.Contains(address) })
	switch {
	case address.IsLoopback(), address.IsUnspecified():
		return private
	case inReservedRange, !address.IsGlobalUnicast():
		return reserved
	case address.IsPrivate(), sharedRange.Contains(address):
		return private
	}
	return public
}

// allPrivate wants every address to be private, since anyone can add a private one to a public name.
func allPrivate(addresses []netip.Addr) bool {
	isOther := func(address netip.Addr) bool { return zoneOf(address) != private }
	return len(addresses) > 0 && !slices.ContainsFunc(addresses, isOther)
}
