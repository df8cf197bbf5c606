# Reads apidiff's incompatible changes, prints those that could break a program, and fails if there is one.
#
# apidiff names an aliased type by its internal path, which no program can write. So a line that differs
# only in such a path is no break; internal/testing/treetest pins those types' fields instead.
{
	bare = $0
	gsub(/github\.com\/mcpkeep\/mcpkeep\/internal\/([a-z]+\/)*/, "", bare)
	moved = split(bare, sides, /: changed from | to /) == 3 && sides[2] == sides[3]
	if (!moved) {
		print
		broken = 1
	}
}
END { exit broken }
