# Reads apidiff's incompatible changes, prints those that could break a program, and fails if there is one.
#
# apidiff names an aliased type by its internal path, which no program can write. So a line that differs
# only in such a path is no break; internal/testing/treetest pins those types' fields instead.
# Nor can a program get hold of a *call, the unexported argument of CallOption, to use its methods.
{
	bare = $0
	gsub(/github\.com\/mcpkeep\/mcpkeep\/internal\/([a-z]+\/)*/, "", bare)
	moved = split(bare, sides, /: changed from | to /) == 3 && sides[2] == sides[3]
	unreachable = $0 ~ /^- \(\*call\)\./
	if (!moved && !unreachable) {
		print
		broken = 1
	}
}
END { exit broken }
