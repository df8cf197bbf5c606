# Reads apidiff's incompatible changes, prints those that could break a program, and fails if there is one.
#
# apidiff names an aliased type by its internal path, which no program can write. So a line that differs
# only in such a path is no break; internal/testing/treetest pins those types' fields instead.
#
# Nor can a program use these two methods of the first release. They belong to the unexported argument of
# CallOption, and work only on a value that the supervisor is sending.
$0 == "- (*call).Interrupt: removed" || $0 == "- (*call).Prepare: removed" { next }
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
